//! The providers' and shippers' shapes: those that rename an event's fields, and those that wrap it.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{native, pruned};

/// The columns of AKS's AKSAudit and AKSAuditAdmin tables.
const AKS_COLUMNS: &[(&str, &str)] = &[
    ("AuditId", "auditID"),
    ("Level", "level"),
    ("Stage", "stage"),
    ("Verb", "verb"),
    ("User", "user"),
    ("RequestUri", "requestURI"),
    ("ObjectRef", "objectRef"),
    ("SourceIps", "sourceIPs"),
    ("UserAgent", "userAgent"),
    ("ResponseStatus", "responseStatus"),
    ("RequestObject", "requestObject"),
    ("ResponseObject", "responseObject"),
    ("RequestReceivedTime", "requestReceivedTimestamp"),
];
/// Alibaba's SLS, and exports of the AKS tables, hold these as strings of JSON.
const STRUCTURED: &[&str] =
    &["user", "impersonatedUser", "objectRef", "sourceIPs", "responseStatus", "requestObject", "responseObject"];
/// Where wrappers keep the event: EKS, AKS, Fluent Bit and Docker, OTLP, Elasticsearch.
const CONTENTS: &[&str] = &[
    "/message",
    "/@message",
    "/properties/log",
    "/log_s",
    "/log",
    "/body/stringValue",
    "/_source",
    "/jsonPayload",
    "/textPayload",
];

/// The HTTP status for each gRPC code.
const HTTP_CODES: [u16; 17] = [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401];

fn gke(mut entry: Value) -> Value {
    let mut payload = entry["protoPayload"].take();
    let name = payload["resourceName"].as_str().unwrap_or("");
    let uri = name.strip_prefix("core/").map_or(format!("/apis/{name}"), |rest| format!("/api/{rest}"));
    let verb = payload["methodName"].as_str().and_then(|method| method.rsplit('.').next()).map(String::from);
    let unfinished = entry["operation"]["first"] == true && entry["operation"]["last"] != true;
    let code =
        HTTP_CODES.get(native::whole_number(&payload["status"]["code"]).unwrap_or(0) as usize).filter(|_| !unfinished);
    let mut request = payload["request"].take();
    let dry_run = entry["labels"].get("command.gke.io/dryRun").is_some();
    if dry_run && request.is_object() {
        request["dryRun"] = json!(["All"]);
    }
    json!({
        "auditID": entry["operation"].get("id").unwrap_or(&entry["insertId"]),
        "verb": verb,
        "requestURI": if dry_run { uri + "?dryRun=All" } else { uri },
        "user": {"username": payload["authenticationInfo"]["principalEmail"]},
        "sourceIPs": [payload["requestMetadata"]["callerIp"]],
        "userAgent": payload["requestMetadata"]["callerSuppliedUserAgent"],
        "responseStatus": {"code": code, "message": payload["status"]["message"]},
        "requestObject": request,
        "responseObject": payload["response"],
        "requestReceivedTimestamp": entry["timestamp"],
    })
}

/// A Falco alert has only the fields that its rule prints.
fn falco(alert: &Value) -> Value {
    let field = |name: &str| alert["output_fields"].get(format!("ka.{name}")).filter(|value| *value != "<NA>");
    let by_rule = alert["rule"].as_str().is_some_and(|rule| rule.ends_with(" Deleted")).then(|| json!("delete"));
    json!({
        "auditID": field("auditid"),
        "verb": field("verb").or(by_rule.as_ref()),
        "requestURI": field("uri"),
        "user": {"username": field("user.name")},
        "impersonatedUser": {"username": field("impuser.name")},
        "objectRef": {
            "apiGroup": crate::Object::known(field("target.resource").and_then(Value::as_str).unwrap_or(""), "", "").group,
            "resource": field("target.resource"),
            "subresource": field("target.subresource"),
            "namespace": field("target.namespace"),
            "name": field("target.name"),
        },
        "userAgent": field("useragent"),
        "responseStatus": {"code": field("response.code")},
        "requestReceivedTimestamp": alert["time"],
    })
}

/// A renamed event under the API server's own names. Anything else is left as it is.
pub fn to_native(mut value: Value) -> Value {
    if value["protoPayload"]["serviceName"] == "k8s.io" {
        return gke(value);
    }
    if value["output_fields"].get("ka.target.resource").is_some() {
        return falco(&value);
    }
    let Some(fields) = value.as_object_mut() else { return value };
    if fields.contains_key("AuditId") {
        *fields =
            AKS_COLUMNS.iter().filter_map(|(column, key)| Some((key.to_string(), fields.remove(*column)?))).collect();
    }
    for key in STRUCTURED {
        if let Some(field) = fields.get_mut(*key).filter(|field| field.is_string()) {
            *field = field.as_str().and_then(|text| pruned::parse(text.as_bytes())).unwrap_or_default();
        }
    }
    value
}

/// What a wrapper holds: text, or an object.
pub fn contents(mut wrapper: Value) -> Option<Value> {
    // CloudWatch Logs Insights gives each field as an object of its own.
    let paths = if wrapper["field"] == "@message" { &["/value"] } else { CONTENTS };
    paths.iter().find_map(|path| {
        wrapper.pointer_mut(path).filter(|inner| inner.is_string() || inner.is_object()).map(Value::take)
    })
}

pub fn wrapper_time(wrapper: &Value) -> Option<Timestamp> {
    let written =
        ["time", "@timestamp", "timestamp", "TimeGenerated"].iter().find_map(|key| native::time(&wrapper[key]));
    written.or_else(|| Timestamp::from_millisecond(native::whole_number(&wrapper["timestamp"])?).ok())
}
