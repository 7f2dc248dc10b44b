//! One side of a copy, as the user writes it.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use nodescope_client::{
    error::{Error, Result},
    target::TargetName,
};
use nodescope_proto::names::is_object_name;

use crate::args::words;

#[derive(Debug, PartialEq, Eq)]
pub enum Operand {
    Stdio,
    Local(PathBuf),
    Remote(Holder, Bytes),
}

/// What stands before the colon.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    /// Nothing, as with `--local`.
    ThisMachine,
    Target(TargetName),
    /// `NAMESPACE/POD`, as kubectl has it. A namespace that is named as a kind needs `-n`.
    PodIn(String, TargetName),
    Claim(String),
}

impl Holder {
    fn parse(text: &str) -> Result<Self, String> {
        match (text.split_once('/'), words::claim(text)) {
            _ if text.is_empty() => Ok(Self::ThisMachine),
            (_, Some(claim)) => Ok(Self::Claim(claim.into())),
            (Some((namespace, pod)), _) if text.parse::<TargetName>().is_err() && is_object_name(namespace) => {
                Ok(Self::PodIn(namespace.into(), format!("pod/{pod}").parse()?))
            }
            _ => text.parse().map(Self::Target),
        }
    }
}

impl Operand {
    pub fn parse(text: &OsStr) -> Result<Self> {
        let bytes = text.as_encoded_bytes();
        let is_plainly_local = bytes.starts_with(b".") || Path::new(text).has_root();
        let Some(colon) = bytes.iter().position(|&byte| byte == b':').filter(|_| !is_plainly_local) else {
            return Ok(if text == "-" { Self::Stdio } else { Self::Local(text.into()) });
        };
        let target = String::from_utf8_lossy(&bytes[..colon]);
        let path = &bytes[colon + 1..];
        let target = Holder::parse(&target)
            .map_err(|cause| Error::new(cause).hint("for a file here that has a colon in its name, start with ./"))?;
        Ok(Self::Remote(target, Bytes::copy_from_slice(if path.is_empty() { b"." } else { path })))
    }

    /// Takes a path such as `/dev/stdout` for `-`. Opened anew, it would not share the position of the shell's file.
    pub fn or_stdio(self, descriptor: u32) -> Self {
        match self {
            Self::Local(path) if nodescope_files::own_descriptor(&path) == Some(descriptor) => Self::Stdio,
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn a_colon_separates_the_target_from_its_path() {
        let parse = |text: &str| Operand::parse(text.as_ref()).unwrap();
        assert_eq!(parse("web:/a:b"), Operand::Remote(Holder::Target(TargetName::Pod("web".into())), "/a:b".into()));
        assert_eq!(parse("./12:00.log"), Operand::Local("./12:00.log".into()));
        assert_eq!(parse("web:"), Operand::Remote(Holder::Target(TargetName::Pod("web".into())), ".".into()));
        assert_eq!(parse("-"), Operand::Stdio);
        assert_eq!(
            parse("shop/web:/x"),
            Operand::Remote(Holder::PodIn("shop".into(), TargetName::Pod("web".into())), "/x".into())
        );
        assert_eq!(parse("pvc/db:/x"), Operand::Remote(Holder::Claim("db".into()), "/x".into()));
        assert!(Operand::parse("a/b/12:00.log".as_ref()).unwrap_err().hint.unwrap().contains("./"));
    }

    #[test]
    fn fuzz_operands() {
        fuzz(["node/n:/var/log/", "./12:00.log", "web:a/..", "-"]).text(|text| {
            if let Ok(Operand::Remote(_, path)) = Operand::parse(text.as_ref()) {
                assert!(path == "." || text.as_bytes().ends_with(&path));
            }
        });
    }
}
