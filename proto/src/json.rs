//! The inspection messages are also the CLI's JSON. These are the parts that a derive would get wrong.

use serde::{Serialize, Serializer};

use crate::v1::Owner;

/// An enum's value by name. One from a newer agent is null.
pub fn name<E: TryFrom<i32> + Serialize, S: Serializer>(number: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    E::try_from(*number).ok().serialize(serializer)
}

/// The same, for a value that may be absent.
pub fn optional_name<E: TryFrom<i32> + Serialize, S: Serializer>(
    number: &Option<i32>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    number.and_then(|number| E::try_from(number).ok()).serialize(serializer)
}

/// An owner's keys are there, as nulls, even where there is no owner.
pub fn owner<S: Serializer>(owner: &Option<Owner>, serializer: S) -> Result<S::Ok, S::Error> {
    owner.as_ref().unwrap_or(&Owner::default()).serialize(serializer)
}

impl Serialize for Owner {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let fields = [
            ("namespace", &self.namespace),
            ("pod", &self.pod),
            ("podUid", &self.pod_uid),
            ("container", &self.container),
            ("containerId", &self.container_id),
        ];
        serializer.collect_map(fields.map(|(key, value)| (key, Some(value).filter(|value| !value.is_empty()))))
    }
}

/// Bytes as text, with those that are not UTF-8 spelled out. Control characters stay.
pub fn from_bytes(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => bytes
            .utf8_chunks()
            .fold(String::new(), |text, chunk| text + chunk.valid() + &chunk.invalid().escape_ascii().to_string()),
    }
}
