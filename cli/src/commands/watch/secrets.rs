//! Masks the values of Secrets, before anything else sees them.

use ring::{hmac, rand::SystemRandom};
use serde_json::Value;

use crate::{
    error::{Error, Result},
    objects::Fields,
};

/// Tools copy a Secret's values into annotations, in encodings of their own. So all but these are masked.
const HARMLESS_ANNOTATIONS: [&str; 3] = ["kubernetes.io/service-account.", "meta.helm.sh/", "cert-manager.io/"];
const TAG_BYTES: usize = 4;

#[derive(Clone)]
pub enum Secrets {
    Shown,
    /// A value becomes a tag that changes when it does. The key is never stored, so a tag cannot confirm a guess.
    Masked(hmac::Key),
}

fn is_mask(text: &str) -> bool {
    let tag = text.strip_prefix("(masked ").and_then(|rest| rest.strip_suffix(')'));
    tag.and_then(|tag| hex::decode(tag).ok()).is_some_and(|tag| tag.len() == TAG_BYTES)
}

impl Secrets {
    pub fn new(shown: bool) -> Result<Self> {
        if shown {
            return Ok(Self::Shown);
        }
        let key = hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new());
        key.map(Self::Masked).map_err(|_| Error::new("the system gives no random numbers"))
    }

    pub fn mask(&self, object: &mut Value) {
        let Self::Masked(key) = self else { return };
        if object["kind"] != "Secret" || !object.group().is_empty() {
            return;
        }
        let annotations = "/metadata/annotations";
        for field in ["/data", "/stringData", annotations] {
            for (name, value) in object.pointer_mut(field).and_then(Value::as_object_mut).into_iter().flatten() {
                let harmless = field == annotations && HARMLESS_ANNOTATIONS.iter().any(|start| name.starts_with(start));
                if !harmless && !is_mask(value.text()) {
                    // With the name in the tag, it does not show that two keys hold the same value.
                    let tag = hmac::sign(key, format!("{name}={value}").as_bytes());
                    *value = format!("(masked {})", hex::encode(&tag.as_ref()[..TAG_BYTES])).into();
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mask_hides_the_value_and_shows_that_it_changed() {
        let masked = |secrets: &Secrets, value: &str| {
            let annotations = json!({"copy": value, "meta.helm.sh/release-name": "shop"});
            let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"annotations": annotations},
                "data": {"a": value}, "stringData": {"b": value}});
            secrets.mask(&mut secret);
            secret
        };
        let (secrets, other_run) = (Secrets::new(false).unwrap(), Secrets::new(false).unwrap());
        let first = masked(&secrets, "hunter2");
        assert!(!first.to_string().contains("hunter2") && first.to_string().contains("shop"), "{first}");
        assert_eq!(first, masked(&secrets, "hunter2"));
        assert_ne!(first["data"], masked(&secrets, "hunter3")["data"]);
        assert_ne!(first["data"], masked(&other_run, "hunter2")["data"]);
        let mut replayed = first.clone();
        other_run.mask(&mut replayed);
        assert_eq!(replayed, first);
    }
}
