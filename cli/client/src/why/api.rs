//! Reads objects into the facts. It asks for the API server's own table, whose columns are those that kubectl shows.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use http::header::{ACCEPT, DATE, HeaderValue};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use kube::api::GetParams;
use nodescope_diagnose::{
    facts::{Container, Pod},
    object,
    object::{Object, qualified_kind},
};
use nodescope_proto::probe::ProbeKind;
use serde_json::Value;

use super::collector::Collector;
use crate::{
    error::{Context, Error, Kind, Result},
    objects::{Fields, Query, Resource, json_of, well_known::LAST_APPLIED},
};

const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json";
pub const QUERIES_AT_ONCE: usize = 16;

/// One object of a list.
struct Row {
    object: Value,
    /// Headings and cells. Empty if the API server made no table.
    columns: Vec<(String, String)>,
}

/// The columns that kubectl shows without `-o wide`.
fn columns(table: &Value, row: &Value) -> Vec<(String, String)> {
    let cells = table["columnDefinitions"].items().iter().zip(row["cells"].items());
    let shown = cells.filter(|(column, _)| column["priority"].number() == 0);
    let text = |cell: &Value| cell.as_str().map_or_else(|| cell.to_string().replace("null", ""), Into::into);
    shown.map(|(column, cell)| (column["name"].text().to_owned(), text(cell))).collect()
}

/// A server that makes no tables answers with the list or the object itself.
fn rows(mut page: Value) -> Vec<Row> {
    let take = |page: &mut Value, field: &str| page.get_mut(field).and_then(Value::as_array_mut).map(std::mem::take);
    let without_columns = |object| Row { object, columns: Vec::new() };
    if let Some(rows) = take(&mut page, "rows") {
        let row = |mut row: Value| Row {
            columns: columns(&page, &row),
            object: row.get_mut("object").map(Value::take).unwrap_or_default(),
        };
        rows.into_iter().map(row).collect()
    } else if let Some(items) = take(&mut page, "items") {
        items.into_iter().map(without_columns).collect()
    } else if page["kind"] == "Table" || page["kind"].text().ends_with("List") {
        Vec::new()
    } else {
        vec![without_columns(page)]
    }
}

/// A pod as text, without the large parts that running a probe does not need.
fn compact_json(mut pod: Value) -> String {
    for (parent, field) in [("/metadata", "managedFields"), ("/metadata/annotations", LAST_APPLIED)] {
        if let Some(fields) = pod.pointer_mut(parent).and_then(Value::as_object_mut) {
            fields.remove(field);
        }
    }
    pod.to_string()
}

/// Every object of a built-in kind in a namespace, or with `None` in all.
pub fn query<K: k8s_openapi::Resource<Scope: 'static>>(namespace: Option<&str>) -> Query {
    Query::all(&Resource::of::<K>(), namespace)
}

fn kind_of(query: &Query) -> object::Kind {
    object::Kind::named(&qualified_kind(&query.resource.group, &query.resource.kind))
}

impl Collector {
    async fn read_page(&self, query: &Query, mut request: http::Request<Vec<u8>>) -> Result<Value> {
        if query.resource.kind != "Event" && !query.metadata_only {
            let separator = if request.uri().query().is_some() { '&' } else { '?' };
            let uri = format!("{}{separator}includeObject=Object", request.uri());
            *request.uri_mut() = uri.parse().map_err(http::Error::from)?;
            request.headers_mut().insert(ACCEPT, HeaderValue::from_static(TABLE));
        }
        let answer = self.agents.cluster.fetch(request).await?;
        let page = json_of(&answer)?;
        // Ages are judged by the cluster's clock, which this machine's may be far from.
        let mut facts = self.facts_mut();
        if facts.now == 0 {
            let date = answer.headers().get(DATE).and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
            facts.now = date.unwrap_or_else(Timestamp::now).as_second();
        }
        Ok(page)
    }

    fn add(&self, object: Object, json: Value, columns: Vec<(String, String)>) {
        let mut facts = self.facts_mut();
        let has_probe = |container: Container| ProbeKind::ALL.into_iter().any(|kind| container.probe(kind).is_some());
        if self.replay_probes && Pod::new(&facts, &object).containers().any(has_probe) {
            self.probed_pods.borrow_mut().entry(object.uid().into()).or_insert_with(|| compact_json(json));
        }
        if !columns.is_empty() {
            facts.columns.entry(object.uid().into()).or_insert(columns);
        }
        facts.add(object);
    }

    /// Adds the objects to the facts, and shows each to `each`.
    async fn read_each(&self, query: &Query, mut each: impl FnMut(&Object)) -> Result<()> {
        let (mut params, namespace) = (query.list_params(), query.namespace.as_deref().unwrap_or_default());
        // A get needs fewer rights than a list, but cannot search all namespaces for a name.
        let name = query.name.as_ref().filter(|_| query.namespace.is_some() || !query.resource.namespaced);
        loop {
            let request = match name {
                Some(name) if query.metadata_only => query.request().get_metadata(name, &GetParams::default()),
                Some(name) => query.request().get(name, &GetParams::default()),
                None if query.metadata_only => query.request().list_metadata(&params),
                None => query.request().list(&params),
            };
            let page = self.read_page(query, request.map_err(|error| Error::new(error.to_string()))?).await;
            if let Some(name) = name.filter(|_| page.as_ref().is_err_and(|error| error.kind == Kind::NotFound)) {
                self.facts_mut().set_absent(kind_of(query), namespace, name);
            }
            let page = page?;
            let token = page["metadata"]["continue"].as_str().filter(|token| !token.is_empty());
            params.continue_token = token.map(Into::into);
            for row in rows(page) {
                let json = query.complete(row.object)?;
                let object = Object::read(&json);
                each(&object);
                self.add(object, json, row.columns);
            }
            if params.continue_token.is_none() {
                if (&query.name, &query.labels, &query.fields) == (&None, &None, &None) {
                    self.facts_mut().set_whole_list(kind_of(query), namespace);
                }
                return Ok(());
            }
        }
    }

    /// Adds the objects to the facts.
    pub(super) async fn read(&self, query: &Query) -> Result<()> {
        self.read_each(query, |_| {}).await
    }

    /// Reads objects without which there can be no diagnosis, and returns them too.
    pub(super) async fn read_required(&self, query: &Query) -> Result<Vec<Object>> {
        let mut objects = Vec::new();
        let read = self.read_each(query, |object| objects.push(object.clone())).await;
        read.context(format_args!("cannot read {query}"))?;
        Ok(objects)
    }

    /// Leaves out the lists that have been read whole.
    fn unread(&self, queries: impl IntoIterator<Item = Query>) -> BTreeSet<Query> {
        let is_read =
            |query: &Query| self.facts().has_whole_list(kind_of(query), query.namespace.as_deref().unwrap_or_default());
        queries.into_iter().filter(|query| kind_of(query) == object::Kind::Other || !is_read(query)).collect()
    }

    /// Reads objects that most users may not, and of which no rule concludes anything unless they were read.
    pub(super) async fn read_if_allowed(&self, queries: impl IntoIterator<Item = Query>) {
        let read = async |query: Query| match self.read(&query).await {
            Ok(()) if kind_of(&query) == object::Kind::ConfigMap => self.record_checked("ConfigMaps"),
            Err(error) if !matches!(error.kind, Kind::NotFound | Kind::Forbidden) && query.fields.is_none() => {
                self.record_missing(query.resource.plural, error);
            }
            _ => {}
        };
        stream::iter(self.unread(queries)).for_each_concurrent(QUERIES_AT_ONCE, read).await;
    }

    /// Reads objects that a diagnosis can do without. A failure is recorded as missing evidence.
    pub(super) async fn read_optional(&self, queries: impl IntoIterator<Item = Query>) {
        let read = async |query: Query| match self.read(&query).await {
            Ok(()) if kind_of(&query) == object::Kind::Event => self.record_checked("events"),
            Ok(()) if query.name.is_none() => self.facts_mut().set_listed(kind_of(&query)),
            Err(error) if error.kind != Kind::NotFound && query.fields.iter().any(|it| it.contains("kind=Node")) => {
                self.record_missing("the nodes' events", error);
            }
            Err(error) if error.kind != Kind::NotFound => self.record_missing(query.resource.plural, error),
            _ => {}
        };
        stream::iter(self.unread(queries)).for_each_concurrent(QUERIES_AT_ONCE, read).await;
    }
}
