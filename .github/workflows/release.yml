# For a tag vX.Y.Z: the CLI for each platform, the agent's image for amd64 and arm64, and a draft release.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
defaults:
  run: {shell: bash}

jobs:
  # Every platform's archive holds both, for `install --push`.
  image-archive:
    strategy:
      matrix:
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup default 1.95
      - run: make build
      - uses: actions/upload-artifact@v4
        with: {name: "image-${{ matrix.runner }}", path: target/release/nodescope-image-*.tar}

  archive:
    needs: image-archive
    strategy:
      matrix:
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup default 1.95
      - if: runner.os == 'Linux'
        run: make build
      - if: runner.os != 'Linux'
        run: cargo build --release --locked -p nodescope
      - uses: actions/download-artifact@v4
        with: {pattern: "image-*", path: target/release, merge-multiple: true}
      - run: deploy/dist archive dist
      - name: The tag is the version in Cargo.toml
        run: ls "dist/nodescope-${GITHUB_REF_NAME#v}"-*.tar.gz
      - uses: actions/upload-artifact@v4
        with: {name: "dist-${{ matrix.runner }}", path: dist}

  image:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read, packages: write}
    env:
      ARCH: ${{ matrix.arch }}
      TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
      - run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME-$ARCH
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker build -f deploy/Dockerfile -t "$image" .
          docker push "$image"

  release:
    needs: [archive, image]
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v4
        with: {pattern: "dist-*", path: dist, merge-multiple: true}
      - run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create -t "$image" "$image-amd64" "$image-arm64"
          deploy/dist index dist "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
          gh release create "$GITHUB_REF_NAME" --draft --notes "The agent's image is $image" dist/*
