//! Which proxy leads to a server, by Go's rules, so that the answer is kubectl's.

use std::net::IpAddr;

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use ipnet::IpNet;

use crate::error::{Error, Result};

/// The host of a URL, with no brackets around an IPv6 address.
pub fn bare_host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// Whether one entry of NO_PROXY covers this host and port. An entry that makes no sense covers nothing.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let (name, only_port) = match entry.rsplit_once(':') {
        Some((name, port)) if entry.parse::<IpAddr>().is_err() => (name.trim_matches(['[', ']']), port),
        _ => (entry, ""),
    };
    let domain = name.strip_prefix('*').filter(|rest| rest.starts_with('.')).unwrap_or(name);
    let is_host = match address {
        Some(address) => name.parse() == Ok(address),
        None if domain.starts_with('.') => host.ends_with(domain),
        None => !domain.is_empty() && (host == domain || host.ends_with(&format!(".{domain}"))),
    };
    entry == "*" || is_host && (only_port.is_empty() || only_port.parse() == Ok(port))
}

fn from_environment(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let either =
        |name: &str| [name, &name.to_lowercase()].into_iter().find_map(|it| variable(it).filter(|it| !it.is_empty()));
    let is_https = server.scheme_str() == Some("https");
    let proxy = either(if is_https { "HTTPS_PROXY" } else { "HTTP_PROXY" })?;
    let host = bare_host(server).to_lowercase();
    let port = server.port_u16().unwrap_or(if is_https { 443 } else { 80 });
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let exceptions = either("NO_PROXY").unwrap_or_default().to_lowercase();
    (!is_loopback && !exceptions.split(',').any(|entry| covers(entry.trim(), &host, port))).then_some(proxy)
}

/// A kubeconfig's `proxy-url` is used whatever the environment says.
pub fn for_server(server: &Uri, proxy_url: Option<&str>) -> Result<Option<Intercept>> {
    let url = proxy_url.map(Into::into).or_else(|| from_environment(server, |name| std::env::var(name).ok()));
    let Some(url) = url else { return Ok(None) };
    // The matcher is here to split the URL's user and password off.
    let proxy = Matcher::builder().all(url.trim()).build().intercept(&Uri::from_static("https://any"));
    let source = if proxy_url.is_some() { "the kubeconfig's proxy-url" } else { "the proxy in the environment" };
    let unsupported =
        || Error::new(format!("{source} is not of a supported kind")).hint("use http://, https:// or socks5://");
    proxy
        .filter(|it| matches!(it.uri().scheme_str(), Some("http" | "https" | "socks5" | "socks5h")))
        .map(Some)
        .ok_or_else(unsupported)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_proxied(server: &str, no_proxy: &str) -> bool {
        let variable = |name: &str| match name {
            "HTTPS_PROXY" | "NO_PROXY" => Some(String::new()),
            "https_proxy" => Some("proxy:3128".into()),
            "no_proxy" => Some(no_proxy.into()),
            _ => None,
        };
        from_environment(&server.parse().unwrap(), variable).is_some()
    }

    #[test]
    fn loopback_and_what_no_proxy_covers_go_direct() {
        for server in ["https://localhost:6443", "https://127.0.0.2", "https://[::1]:1", "http://api.test"] {
            assert!(!is_proxied(server, ""), "{server}");
        }
        for (server, direct, proxied) in [
            (
                "https://API.corp.test",
                &["*", "corp.test,", " .Corp.test", "*.corp.test", ",,api.corp.test:443"][..],
                &[",", "orp.test", ".api.corp.test", "corp.test:80", "*corp.test", "https://corp.test"][..],
            ),
            (
                "https://10.1.2.3:6443",
                &["10.1.2.3", "10.1.2.3:6443", "x y,10.0.0.0/8", "10.1.2.9/24"],
                &["10.1.2.3:443", ".3", "10.*", "10.0.0.0/99"],
            ),
            ("https://[fd00::1]:6443", &["fd00::1", "[fd00:0::1]:6443", "fd00::/8"], &["fd00::2", "0.0.0.0/0"]),
        ] {
            direct.iter().for_each(|list| assert!(!is_proxied(server, list), "{server} {list}"));
            proxied.iter().for_each(|list| assert!(is_proxied(server, list), "{server} {list}"));
        }
    }

    #[test]
    fn fuzz_no_proxy() {
        nodescope_fuzz::fuzz(["[::1]:1,10.0.0.0/8,*.a.b:2"]).bytes(|list| {
            assert!(!is_proxied("https://a.test", &format!("{},test", String::from_utf8_lossy(list))));
        });
    }
}
