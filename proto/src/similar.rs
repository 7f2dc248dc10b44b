//! Tells whether one name may be a slip for another.

/// Whether they differ only in case, in separators, in an ending such as `.yml`, or by a typing mistake.
pub fn is_near_miss(wanted: &str, found: &str) -> bool {
    const MAX_BYTES: usize = 256;
    if wanted == found || wanted.len().max(found.len()) > MAX_BYTES {
        return false;
    }
    let plain = |name: &str| name.to_lowercase().replace(['-', '_', ' ', '\r'], "");
    let (wanted, found) = (plain(wanted), plain(found));
    let stem = |name: &str| name.split('.').next().filter(|stem| stem.len() > 2).map(String::from);
    let has_other_ending = stem(&wanted).is_some() && stem(&wanted) == stem(&found);
    let slips = strsim::osa_distance(&wanted, &found);
    has_other_ending || slips <= (wanted.len().max(found.len()) / 4).min(2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_are_near_and_other_names_are_not() {
        for (one, other) in
            [("config.yaml", "config.yml"), ("wge", "wget"), ("DB_HOST", "dbhost"), ("tsl.key", "tls.key")]
        {
            assert!(is_near_miss(one, other), "{one}");
        }
        for (one, other) in [("web", "web"), ("db", "dc"), ("cart", "cash"), (".env", ".ssh")] {
            assert!(!is_near_miss(one, other), "{one}");
        }
    }
}
