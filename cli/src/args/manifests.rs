//! Reads the files that `-f` and `--custom` name.

use std::{
    ffi::OsStr,
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use nodescope_client::{
    debug::PartialContainer,
    error::{Context, Error, Result},
    objects::Fields,
    target::TargetName,
};
use nodescope_proto::names::is_object_name;
use serde_json::Value;

const MAX_FILE_BYTES: u64 = 4 << 20;

/// A target, and the namespace that its manifest gives.
pub struct NamedTarget {
    pub name: TargetName,
    pub namespace: Option<String>,
}

/// The JSON or YAML documents in a file, or in standard input for `-`.
fn documents(path: &Path) -> Result<Vec<Value>> {
    let source: Box<dyn Read> = if path == "-" { Box::new(std::io::stdin()) } else { Box::new(fs::File::open(path)?) };
    let mut bytes = Vec::new();
    if source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(Error::new("it is larger than the limit of 4 MiB"));
    }
    // Windows PowerShell writes UTF-16.
    let mut content = String::new();
    let mut text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(&bytes[..]);
    if text.read_to_string(&mut content).is_err() || content.contains('\0') {
        return Err(Error::new("it is not UTF-8 text; it may be UTF-16 with no byte-order mark, or Windows-1252")
            .hint("save it as UTF-8"));
    }
    let documents = serde_json::Deserializer::from_str(&content).into_iter().collect::<Result<Vec<Value>, _>>();
    let documents = documents.or_else(|_| serde_saphyr::from_multiple(&content)).map_err(|error| {
        Error::new(format!("it is neither JSON nor YAML: {}", error.to_string().lines().next().unwrap_or_default()))
    })?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}

fn add_targets(object: &Value, found: &mut Vec<NamedTarget>) -> Result<()> {
    let kind = object["kind"].text();
    let metadata = &object["metadata"];
    if kind.ends_with("List") {
        return object["items"].items().iter().try_for_each(|item| add_targets(item, found));
    }
    let name = format!("{kind}/{}", metadata["name"].text()).parse().map_err(Error::new)?;
    match metadata["namespace"].as_str().filter(|namespace| !namespace.is_empty()) {
        Some(namespace) if !is_object_name(namespace) => {
            return Err(Error::new(format!("{namespace:?} is not a namespace's name")));
        }
        namespace => found.push(NamedTarget { name, namespace: namespace.map(String::from) }),
    }
    Ok(())
}

fn manifests(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files: Vec<_> = fs::read_dir(path)?.flatten().map(|entry| entry.path()).collect();
    files.retain(|file| matches!(file.extension().and_then(OsStr::to_str), Some("json" | "yaml" | "yml")));
    files.sort();
    Ok(files)
}

/// The targets in these manifests, or in the manifests in these folders.
pub fn read_targets(paths: &[PathBuf]) -> Result<Vec<NamedTarget>> {
    let mut found = Vec::new();
    for path in paths {
        for file in manifests(path).context(format_args!("cannot read {}", path.display()))? {
            let read =
                documents(&file).and_then(|all| all.iter().try_for_each(|object| add_targets(object, &mut found)));
            read.context(format_args!("cannot take targets from {}", file.display()))?;
        }
    }
    Ok(found)
}

pub fn read_custom(path: &Path) -> Result<PartialContainer> {
    let read = || match <[Value; 1]>::try_from(documents(path)?) {
        Ok([fields @ Value::Object(_)]) => PartialContainer::new(fields),
        _ => Err(Error::new("it must hold one partial container").hint("as in: {\"workingDir\": \"/tmp\"}")),
    };
    read().context(format_args!("cannot use --custom {}", path.display()))
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;
    use serde_json::json;

    use super::*;

    #[test]
    fn fuzz_custom_files() {
        let yaml = "env:\n- &a {name: B, value: '2'}\n- name: C\nports: [{containerPort: 80}]\n";
        let json = r#"{"volumeMounts":[{"name":"w","mountPath":"/v"}],"securityContext":{"runAsUser":1}}"#;
        let utf16 = Vec::from_iter(format!("\u{feff}{json}").encode_utf16().flat_map(u16::to_le_bytes));
        let file = tempfile::NamedTempFile::new().unwrap();
        fuzz([yaml.as_bytes(), json.as_bytes(), &utf16]).rounds(200).words(["*a", "\n---\n", "image: x\n"]).bytes(
            |bytes| {
                std::fs::write(&file, bytes).unwrap();
                let Ok(custom) = read_custom(file.path()) else { return };
                let mut container =
                    json!({"name": "a", "image": "b", "env": [{"name": "B"}], "volumeMounts": [{"mountPath": "/v"}]});
                custom.merge_into(&mut container);
                assert!(container["name"] == "a" && container["image"] == "b" && container["env"].is_array());
            },
        );
    }
}
