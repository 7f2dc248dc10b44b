//! Reads the agent's image from the archives that `deploy/build-image` writes, one for each architecture.

use std::{
    collections::{BTreeMap, HashMap},
    env, fs,
    io::{Read, Write},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use oci_client::manifest::{
    IMAGE_CONFIG_MEDIA_TYPE, IMAGE_LAYER_GZIP_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
};
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    error::{Context, Error, Result},
    objects::Fields,
};

const ARCHITECTURES: [&str; 2] = ["amd64", "arm64"];
/// Several times what an unoptimized agent takes.
const MAX_ARCHIVE_BYTES: u64 = 1 << 30;

/// Bytes that a registry knows by their digest.
pub struct Blob {
    pub media_type: &'static str,
    pub bytes: Bytes,
    pub digest: String,
}

fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(digest(&SHA256, bytes)))
}

impl Blob {
    fn new(media_type: &'static str, bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self { media_type, digest: digest_of(&bytes), bytes }
    }

    fn descriptor(&self) -> Value {
        json!({"mediaType": self.media_type, "digest": self.digest, "size": self.bytes.len()})
    }
}

/// The image for one architecture.
pub struct Variant {
    /// Its configuration and its layers.
    pub parts: Vec<Blob>,
    pub manifest: Blob,
}

/// The same archives always give the same digests.
pub struct Image {
    /// By architecture.
    pub variants: BTreeMap<String, Variant>,
    pub index: Blob,
}

/// An entry of `manifest.json`, as `docker save` writes it.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: PathBuf,
    layers: Vec<PathBuf>,
}

fn read_variant(archive: &[u8]) -> Result<(String, Variant)> {
    let damaged = || Error::new("it is not a whole archive of one image");
    let mut files = HashMap::new();
    for entry in tar::Archive::new(archive).entries()? {
        let entry = entry.map_err(|_| damaged())?;
        let start = entry.raw_file_position() as usize;
        let bytes = archive.get(start..).and_then(|rest| rest.get(..entry.size() as usize)).ok_or_else(damaged)?;
        files.insert(entry.path()?.into_owned(), bytes);
    }
    let file = |name: &Path| files.get(name).copied().ok_or_else(damaged);
    let [saved]: [Saved; 1] = serde_json::from_slice(file("manifest.json".as_ref())?).map_err(|_| damaged())?;
    let config: Value = serde_json::from_slice(file(&saved.config)?).map_err(|_| damaged())?;
    let layers = saved.layers.iter().map(|name| file(name)).collect::<Result<Vec<_>>>()?;
    let expected = config["rootfs"]["diff_ids"].items().iter().map(Value::text);
    if !layers.iter().map(|layer| digest_of(layer)).eq(expected) {
        return Err(damaged());
    }
    let mut parts = vec![Blob::new(IMAGE_CONFIG_MEDIA_TYPE, file(&saved.config)?.to_vec())];
    for layer in layers {
        let mut compressed = GzEncoder::new(Vec::new(), Compression::fast());
        compressed.write_all(layer)?;
        parts.push(Blob::new(IMAGE_LAYER_GZIP_MEDIA_TYPE, compressed.finish()?));
    }
    let mut descriptors = parts.iter().map(Blob::descriptor);
    let manifest = json!({"schemaVersion": 2, "mediaType": OCI_IMAGE_MEDIA_TYPE, "config": descriptors.next(), "layers": Value::from_iter(descriptors)});
    let manifest = Blob::new(OCI_IMAGE_MEDIA_TYPE, manifest.to_string());
    Ok((config["architecture"].text().into(), Variant { parts, manifest }))
}

fn read_archive(path: &Path) -> Result<(String, Variant)> {
    let file = fs::File::open(path)?;
    if file.metadata()?.len() > MAX_ARCHIVE_BYTES {
        return Err(Error::new(format!("it is over the limit of {} GiB", MAX_ARCHIVE_BYTES >> 30)));
    }
    let mut bytes = Vec::new();
    file.take(MAX_ARCHIVE_BYTES).read_to_end(&mut bytes)?;
    read_variant(&bytes)
}

/// Those that the release archive and `make build` put beside this program.
fn archives_beside_program() -> Result<Vec<PathBuf>> {
    let program = env::current_exe().and_then(fs::canonicalize)?;
    let archives =
        ARCHITECTURES.map(|architecture| program.with_file_name(format!("nodescope-image-{architecture}.tar")));
    let present = Vec::from_iter(archives.iter().filter(|path| path.exists()).cloned());
    if present.is_empty() {
        return Err(Error::new(format!("there is no image to push, such as {}", archives[0].display()))
            .hint("run nodescope from its unpacked release archive, or build both with `make build`, or give --image-archive FILE"));
    }
    Ok(present)
}

impl Image {
    /// With no `archives`, those beside this program are read.
    pub fn read(archives: &[PathBuf]) -> Result<Self> {
        let mut variants = BTreeMap::new();
        for path in if archives.is_empty() { archives_beside_program()? } else { archives.to_vec() } {
            let read = read_archive(&path).context(format_args!("cannot read the image {}", path.display()));
            let (architecture, variant) =
                read.map_err(|error| error.hint("make one with: deploy/build-image REF FILE"))?;
            if variants.insert(architecture.clone(), variant).is_some() {
                return Err(Error::new(format!("two of the images are for {architecture}"))
                    .hint("give one for each architecture"));
            }
        }
        let entry = |(architecture, variant): (&String, &Variant)| {
            let mut entry = variant.manifest.descriptor();
            entry["platform"] = json!({"os": "linux", "architecture": architecture});
            entry
        };
        let manifests = Value::from_iter(variants.iter().map(entry));
        let index = json!({"schemaVersion": 2, "mediaType": OCI_IMAGE_INDEX_MEDIA_TYPE, "manifests": manifests});
        Ok(Self { variants, index: Blob::new(OCI_IMAGE_INDEX_MEDIA_TYPE, index.to_string()) })
    }
}

#[test]
fn fuzz_image_archives() {
    let config = json!({"architecture": "arm64", "rootfs": {"diff_ids": [digest_of(b"layer")]}}).to_string();
    let mut archive = tar::Builder::new(Vec::new());
    for (name, text) in [("manifest.json", r#"[{"Config": "c", "Layers": ["l"]}]"#), ("c", &config), ("l", "layer")] {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        archive.append_data(&mut header, name, text.as_bytes()).unwrap();
    }
    let sample = archive.into_inner().unwrap();
    assert_eq!(read_variant(&sample).unwrap().0, "arm64");
    assert!(read_variant(&sample[..5 * 512 + 2]).is_err());
    nodescope_fuzz::fuzz([sample])
        .bytes(|bytes| assert!(read_variant(bytes).ok().is_none_or(|(_, it)| !it.parts.is_empty())));
}
