# `deploy/dist index` fills in the version, and adds a platform for each archive.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: nodescope
spec:
  version: vVERSION
  shortDescription: Debug any node or pod in one command
  description: |
    Shells, process lists, sockets and packet capture on nodes and in pods, with no tools in the image.
    It also explains unhealthy pods, watches resources change, and finds who deleted an object.
  caveats: |
    Shells, inspection and capture need the agent: kubectl nodescope install --image REGISTRY/nodescope:TAG --push
    For completion, put kubectl_complete-nodescope on PATH. It is in ~/.krew/store/nodescope/vVERSION
  platforms:
