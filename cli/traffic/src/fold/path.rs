//! The targets of HTTP requests.

use super::cut;
use crate::exchange::Detail;

const ID: &str = "{id}";

/// Whether a part of a path is a number, a UUID, a digest, a token or an address, and not a word that someone chose.
fn is_identifier(part: &str) -> bool {
    let digits = part.bytes().filter(u8::is_ascii_digit).count();
    let is_made_of = |others: &str| digits > 0 && part.chars().all(|c| c.is_ascii_digit() || others.contains(c));
    let has_long_number = part.split(|c: char| !c.is_ascii_digit()).any(|run| run.len() >= 4);
    let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let changes = part.as_bytes().windows(2).filter(|pair| class(&pair[0]) != class(&pair[1])).count();
    let is_numbered = part.rsplit_once(['-', '_', ':']).is_some_and(|(_, last)| last.parse::<u32>().is_ok());
    is_made_of("-.,:")
        || part.len() >= 8 && is_made_of("abcdefABCDEF-")
        || has_long_number
        || is_numbered
        || part.len() >= 16 && digits >= 4 && part.bytes().all(|byte| byte.is_ascii_alphanumeric())
        || part.len() >= 12 && changes * 5 >= part.len() * 2
        || part.contains("%40")
        || part.find('@').is_some_and(|at| at > 0)
}

/// Splits a target into its path and its query. A proxy's whole URL loses its scheme and its host, and so its password.
fn split(target: &str) -> (&str, Option<&str>) {
    let target = target.split('#').next().unwrap_or_default();
    let (path, query) = target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
    match path.split_once("://").filter(|_| !path.starts_with('/')) {
        Some((_, rest)) => (rest.find('/').map_or("/", |slash| &rest[slash..]), query),
        None => (path, query),
    }
}

/// What follows a semicolon is a parameter, such as a session's id.
fn parts(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').map(|part| part.split(';').next().unwrap_or_default())
}

/// `/users/42/photos/7.png?size=2` is `/users/{id}/photos/{id}.png`.
pub fn path(target: &str) -> String {
    let (path, _) = split(target);
    if !path.starts_with('/') {
        return cut(path.rsplit('@').next().unwrap_or_default().into());
    }
    let mut folded = String::with_capacity(path.len().min(64));
    for part in parts(path).skip(1) {
        let is_extension =
            |text: &str| text.len() <= 5 && text.starts_with(char::is_alphabetic) && !part.contains(['@', '%']);
        let stem =
            part.rsplit_once('.').filter(|(_, extension)| is_extension(extension)).map_or(part, |(stem, _)| stem);
        folded.extend(["/", if is_identifier(stem) { ID } else { stem }, &part[stem.len()..]]);
    }
    cut(folded)
}

/// The target as it was sent, as far as `detail` allows.
pub fn target(target: &str, detail: Detail) -> Option<String> {
    match detail {
        Detail::Route => None,
        Detail::Revealed => Some(target.into()),
        Detail::Request => {
            let (path, query) = split(target);
            let path = if path.starts_with('/') { Vec::from_iter(parts(path)).join("/") } else { self::path(path) };
            let hidden = |pair: &str| {
                // A bare value may end in the equals signs of base64.
                let key = pair.trim_end_matches('=').split_once('=').filter(|(key, _)| !is_identifier(key));
                key.map_or("…".into(), |(key, _)| format!("{key}=…"))
            };
            let query = query.map(|query| format!("?{}", Vec::from_iter(query.split('&').map(hidden)).join("&")));
            Some(cut(path + &query.unwrap_or_default()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identifiers_are_folded_and_chosen_words_are_not() {
        let ids = [
            "42",
            "550e8400-e29b-41d4-a716-446655440000",
            "5f2b8c9e",
            "order-7",
            "01ARZ3NDEKTSV4RRFFQ69G5FAV",
            "cus_NffrFeUfNV2Hib",
            "ann@example.com",
            "2026-01-02",
        ];
        for id in ids {
            assert_eq!(path(&format!("/a/{id}/b?c=d")), "/a/{id}/b", "{id}");
        }
        for kept in ["/", "/api/v1beta1/oauth2/", "/sha256/getUserById/index.html", "/k8s.io/ec2/deadbeef/@scope"] {
            assert_eq!(path(kept), kept);
        }
        assert_eq!(path("http://u:p@host/img/123.png;jsessionid=A"), "/img/{id}.png");
        assert_eq!(path("db.example:5432"), "db.example:5432");
    }

    #[test]
    fn a_querys_values_are_shown_only_when_revealed() {
        let sent = "http://u:secret@host/a/7;id=secret?token=secret&secret==#secret";
        assert_eq!(target(sent, Detail::Request).unwrap(), "/a/7?token=…&…");
        assert_eq!(target(sent, Detail::Revealed).unwrap(), sent);
    }
}
