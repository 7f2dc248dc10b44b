//! The generated code is committed, so that building needs no protoc. These tests keep it true to the `.proto` files.
#![cfg(test)]

use std::{fs, path::Path};

use protox::{
    prost::Message,
    prost_reflect::prost_types::{
        FileDescriptorSet,
        field_descriptor_proto::{Label, Type},
    },
};
use tonic_prost_build::Builder;

/// The files whose items the CLI prints as JSON just as they are.
const REPORTS: [&str; 12] =
    ["disk", "frame", "inspect", "logs", "net", "ns", "probe", "reach", "snoop", "sockets", "stacks", "top"];
/// Messages in those files that the CLI lays out itself.
const ENVELOPES: [&str; 3] = ["SnoopEvent", "SnoopStarted", "SyscallCount"];

fn with_json(mut generator: Builder, descriptors: &FileDescriptorSet) -> Builder {
    let derive = |case| format!("#[derive(serde::Serialize)] #[serde(rename_all = \"{case}\")]");
    let is_report = |name: &str| REPORTS.iter().any(|report| name == format!("nodescope/v1/{report}.proto"));
    for file in descriptors.file.iter().filter(|file| is_report(file.name())) {
        for kind in &file.enum_type {
            generator = generator.type_attribute(format!(".nodescope.v1.{}", kind.name()), derive("kebab-case"));
        }
        let is_item =
            |name: &str| !name.ends_with("Request") && !name.ends_with("Response") && !ENVELOPES.contains(&name);
        for message in file.message_type.iter().filter(|message| is_item(message.name())) {
            let path = format!(".nodescope.v1.{}", message.name());
            generator = generator.type_attribute(&path, derive("camelCase"));
            for field in message.field.iter().filter(|field| field.label() != Label::Repeated) {
                let attribute = match (field.r#type(), field.type_name().trim_start_matches(".nodescope.v1.")) {
                    (Type::Enum, kind) if field.proto3_optional() => {
                        format!("#[serde(serialize_with = \"crate::json::optional_name::<{kind}, _>\")]")
                    }
                    (Type::Enum, kind) => format!("#[serde(serialize_with = \"crate::json::name::<{kind}, _>\")]"),
                    (_, "Owner") => "#[serde(flatten, serialize_with = \"crate::json::owner\")]".into(),
                    _ if ["exact", "unterminated"].contains(&field.name()) && message.name() == "LogLine" => {
                        "#[serde(skip)]".into()
                    }
                    _ => continue,
                };
                generator = generator.field_attribute(format!("{path}.{}", field.name()), attribute);
            }
        }
    }
    generator
}

fn compile() -> protox::Compiler {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut files: Vec<_> = fs::read_dir(root.join("nodescope/v1")).unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    let mut compiler = protox::Compiler::new([root]).unwrap();
    compiler.include_source_info(true).include_imports(true).open_files(files).unwrap();
    compiler
}

#[test]
fn committed_code_matches_the_proto_files() {
    let descriptors = compile().file_descriptor_set();
    let fresh = tempfile::tempdir().unwrap();
    fs::write(fresh.path().join("descriptors.binpb"), descriptors.encode_to_vec()).unwrap();
    let generator = tonic_prost_build::configure().build_transport(false).bytes(".").out_dir(fresh.path());
    // In a fixed order, so that stored history compresses well.
    let generator = generator.btree_map(".nodescope.v1.HistoryPod").btree_map(".nodescope.v1.JournalEntry");
    with_json(generator, &descriptors).compile_fds(descriptors).unwrap();

    for name in ["descriptors.binpb", "nodescope.v1.rs"] {
        let committed = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/generated").join(name);
        let expected = fs::read(fresh.path().join(name)).unwrap();
        if std::env::var_os("NODESCOPE_REGENERATE").is_some() {
            fs::write(&committed, &expected).unwrap();
        }
        assert!(fs::read(&committed).unwrap() == expected, "{name} is out of date: run `make generate`");
    }
}

#[test]
fn every_declaration_has_a_comment() {
    let mut seen = 0;
    for file in compile().file_descriptor_set().file {
        for location in &file.source_code_info.as_ref().unwrap().location {
            // Paths into FileDescriptorProto: 4 is a message, 5 an enum, 6 a service; then 2 is a member, 8 a oneof.
            let is_declaration = matches!(location.path[..], [4..=6, _] | [4..=6, _, 2, _]);
            if is_declaration {
                seen += 1;
                assert!(location.leading_comments.is_some(), "{}:{} has no comment", file.name(), location.span[0] + 1);
            }
        }
    }
    assert!(seen > 100, "only {seen} declarations were checked");
}
