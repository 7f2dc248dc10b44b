//! The generated code is committed, so that building needs no protoc. These tests keep it true to the `.proto` files.
#![cfg(test)]

use std::{fs, path::Path};

use protox::prost::Message;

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
    generator.compile_fds(descriptors).unwrap();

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
