//! Routes that lead past the Service which is named after their path. Only names suggest that, so it is never certain.

use crate::{
    cause::Cause,
    facts::{Container, Facts},
    finding::{Finding, Lead},
    object::{Kind, Object},
};

/// A proxy's configuration names a route's backend within this many lines of its path.
const LINES_OF_A_ROUTE: usize = 4;

/// The Service that is named after one of the path's parts, if `target` is not.
pub fn likelier_target<'a>(facts: &'a Facts, namespace: &'a str, path: &str, target: &str) -> Option<&'a Object> {
    let is_named_after = |service: &str| {
        let word = service.trim_end_matches("-service").trim_end_matches("-svc").rsplit('-').next().unwrap_or_default();
        let stem = |word: &str| word.trim_end_matches("service").trim_end_matches('s').to_owned();
        word.len() > 2 && path.split('/').any(|part| stem(part) == stem(word))
    };
    let candidates =
        facts.all(Kind::Service, namespace).filter(|it| !is_named_after(target) && is_named_after(it.name()));
    // Of several, the one of the same application shares most of the target's name.
    let shared =
        |service: &&Object| service.name().bytes().zip(target.bytes()).take_while(|(one, other)| one == other).count();
    candidates.max_by_key(shared)
}

/// Each path of a proxy's configuration, with the first Service that is named after it.
fn routes_in(text: &str, is_service: impl Fn(&str) -> bool) -> Vec<(&str, &str)> {
    let mut routes = Vec::new();
    let mut open: Option<(&str, usize)> = None;
    for (number, line) in text.lines().enumerate() {
        for word in line.split(|letter: char| !letter.is_ascii_alphanumeric() && !"/-_.".contains(letter)) {
            let host = word.trim_start_matches("//").split(['.', '/']).next().unwrap_or_default();
            if word.starts_with('/') && !word.starts_with("//") {
                open = Some((word, number));
            } else if is_service(host)
                && let Some((path, _)) = open.take().filter(|(_, at)| number - at < LINES_OF_A_ROUTE)
            {
                routes.push((path, host));
            }
        }
    }
    routes
}

pub fn as_lead(container: Container) -> Option<Finding> {
    let (facts, namespace) = (container.pod.facts, container.pod.object.namespace());
    let is_service = |name: &str| facts.get(Kind::Service, namespace, name).is_some();
    container.mounted_sources().find_map(|(_, source)| {
        source.keys()?.into_iter().find_map(|key| {
            let routes = routes_in(source.value(key)?, is_service);
            routes.iter().find_map(|(path, target)| {
                let likelier = likelier_target(facts, namespace, path, target)?.name();
                let summary = format!(
                    "a likely cause is that key {key} of {source} routes {path} to Service {target}, and not to Service {likelier}"
                );
                let finding = Finding::new(Cause::WrongRoute, summary)
                    .with_evidence(format!("Service {likelier} is named after that path"))
                    .fix(format!("if Service {likelier} is meant, correct that route"));
                Some(finding.into_lead(Lead::Route(path.trim_end_matches('/').into())))
            })
        })
    })
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn fuzz_route_tables() {
        let is_service = |name: &str| ["cart", "web"].contains(&name);
        let nginx = "location /orders/ {\n  proxy_pass http://cart.shop:80/;\n}\nlocation /x {\n\n\n\n\n web";
        assert_eq!(routes_in(nginx, is_service), [("/orders/", "cart")]);
        assert_eq!(routes_in("/a=web:80\n/b cart", is_service), [("/a", "web"), ("/b", "cart")]);
        fuzz([nginx]).text(|text| assert!(routes_in(text, is_service).iter().all(|(path, _)| path.starts_with('/'))));
    }
}
