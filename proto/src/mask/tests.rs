use nodescope_fuzz::{fuzz, fuzz_values};
use serde_json::json;

use super::*;

/// `«` and `»` mark what must be masked. All else must stay.
const MARKED: &str = r#"
postgres://app:«hunter2»@db:5432/shop?sslmode=require
redis://:«p@ss»@cache:6379/0 and amqp://guest:«a/b#c»@mq/
https://«ghx0123456789abcdef»@example.com/repo.git
Get "https://api.example.com/v1?user=ann&api_key=«abc123»&page=2": EOF
https://s.example.com/a?sv=2020&sig=«q%2Bz»&x=«0123456789abcdef01»
GET /healthz?token=«abc» HTTP/1.1
app:«s3cr3t»@tcp(db:3306)/shop
jdbc:oracle:thin:scott/«tiger»@//db:1521/x
jdbc:postgresql://db/shop?user=app&password=«swordfish»
Server=db;User Id=sa;Password=«two words»;Encrypt=true
DefaultEndpointsProtocol=https;AccountName=a;AccountKey=«Zm9v+YmFy==»;EndpointSuffix=core.windows.net
host=db user=app password=«hunter2» dbname=shop
host=db password='«two words»' dbname=shop
app --password=«x1» --token «abc» --db-pass «swordfish» -v
java -Dspring.datasource.password=«hunter2» -jar app.jar
PGPASSWORD=«hunter2» psql -h db; export AWS_SECRET_ACCESS_KEY=«wJal/K7MD+bPxR»
SECRET_KEY_BASE=«abc» STRIPE_KEY=«a1b2c3d4e5f6a7b8c9» DB_PASSWORD_2=«1234»
password = «hunter2»
:password => "«hunter2»", user[password]=«x2»
mysql -u root -p«hunter2» -e 'select 1'; mkdir -p /tmp/a
/usr/bin/mysqldump -e 'a;b' -p'«two words»' shop
sshpass -p «hunter2» ssh -p 22 host
redis-cli -h cache -a «hunter2» ping
redis-server --requirepass «foobared» --port 6379
curl -su ann:«hunter2» https://example.com
curl --user=ann:«hunter2» -H 'Authorization: Bearer «abc.def»' https://example.com
docker login -u ann -p «hunter2» registry.example.com
Authorization: Basic «dXNlcjpwYXNz»
authorization: AWS4-HMAC-SHA256 «Credential=a/b, Signature=c»
X-Api-Key: «abcdef»
Cookie: «sid=1; theme=dark»
headers=map[Authorization:[Bearer «abc123xyz»]]
{"user":"ann","password":"«a \"b\" c»","port":5432,"pin":«1234»}
{"msg":"config {\"clientSecret\":\"«abc»\",\"a\":1}"}
{'api_key': '«abc»', 'debug': True}
{"name":"DB_PASSWORD","value":"«hunter2»"},{"name":"PORT","value":"80"}
Env:[]EnvVar{EnvVar{Name:API_TOKEN,Value:«abc»,ValueFrom:nil,},}
"args":["--token","«abc»","--verbose"]
  password: «correct horse battery»
token: «abcdef»
config {User:ann Password:«hunter2» Port:5432}
FATAL: bad password: «swordfish» for user ann
login failed with password «hunter2»
the password is "«swordfish»"
invalid token: «abc123» (expired)
CREATE USER ann IDENTIFIED BY '«swordfish»';
<user>ann</user><password>«two words»</password>
got «eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl» from ann
«ghp_0123456789abcdefghij» «AKIAIOSFODNN7EXAMPLE» «xoxb-1234-5678-abcd» «sk-0123456789abcdefghij»
post to https://hooks.slack.com/services/«T000/B000/XXXXXXXX» failed
kubeadm join «9a08jv.c0izixklcxtmnze7»
key "-----BEGIN EC PRIVATE KEY-----«\nMHcCAQEE\n»-----END EC PRIVATE KEY-----"
-----BEGIN PRIVATE KEY----- «MIIEvQIBADANBg»
é password=«pässwörd» é
password=«abc;def» password=«a,b&c» next
postgres://app:«12345/x»@db/shop mysql://app:«$ecret/x»@db dsn=app:«pw»@db/shop
"uri":"/a?limit=500\u0026token=«abc»\u0026watch=true"
API key: «abc123» and api key «abc123def456» and token «s3cr3t-value»
failed with password «swordfish»
sent Bearer «abcdefg»
password: «secret»
Proxy-Authorization: «Custom abc123»
app --key «s3cr3tvalue» MY_KEY=«abc123xyz» DB_PASSWORD_ADMIN=«hunter2» GITHUB_PAT=«abc» --token=«1234»
{"token": «1234567», "X-Api-Key":["«abc»"]}
'password': «hunter2»
"#;

const ORDINARY: &str = r#"
kube-apiserver --token-auth-file=/etc/k/tokens.csv --enable-bootstrap-token-auth=true --authorization-mode=Node,RBAC
etcd --key-file=/etc/etcd/server.key --client-cert-auth=true --kubelet-client-key=/etc/k/a.key --anonymous-auth=false
psql --no-password shop; docker login --password-stdin registry; initdb --auth=trust
mysql -u root -p shop; ssh -p 22 git@example.com; mkdir -p /a; docker run -p 80:80 nginx
FATAL: password authentication failed for user "app"
Access denied for user 'root'@'10.0.0.1' (using password: YES)
failed to fetch anonymous token: Get "https://auth.docker.io/token?scope=repository%3Alibrary%2Fa%3Apull&service=registry.docker.io": EOF
failed to authorize: failed to fetch oauth token: unexpected status: 401 Unauthorized
cannot read the token: permission denied
failed to get token: x509: certificate signed by unknown authority
invalid password: too short
invalid token: expired
the flag --token is required
MountVolume.SetUp failed for volume "token" : secret "db-password" not found
couldn't find key password in Secret shop/db-7d9f8c6b5d
secrets "api-token" is forbidden: User "oidc:ann@example.com" cannot get resource "secrets"
open /etc/passwd: no such file or directory
open /var/run/secrets/kubernetes.io/serviceaccount/token: no such file or directory
SyntaxError: Unexpected token '<' in JSON; unexpected token: }
KeyError: 'DB_PASSWORD'
registry.example.com/auth:1.2 docker-pullable://nginx:1.25@sha256:0123456789abcdef0123456789abcdef
dial tcp auth:8080: connect: connection refused
ssh://git@example.com:22/a.git https://example.com:8443/users/@ann http://[::1]:80/a@b postgres://app@db/shop
GET /readyz?verbose=1&exclude=etcd&timeout=10s&code=200
syncing key=shop/web-7d9f8c6b5d-x2k8p max_tokens=512 token_ttl=1h secretName=db-creds
PASSWORD=$DB_PASSWORD TOKEN=$(cat /run/token) --password="${PW}" postgres://a:$(PW)@db password=*** password= user=ann
PWD=/home/ann OLDPWD=/ imagePullSecret=regcred bypass=all
{"password":null,"token":"","automountServiceAccountToken":true,"secret":{"secretName":"a"}}
if password == other { 12 tests pass: 3 skipped }
usage: login <user> <password> [options]
proxy_pass http://backend:8080;
sk-learn-worker-7d9f8c6b5d-x2k8p npm_config_registry hf_home web-ab.17a2b3c4d5e6f708 webapp.17a2b3c4d5e6f708
-----BEGIN CERTIFICATE-----MIIB-----END CERTIFICATE-----
the device was identified by udev2000
openssl req -keyout key.pem --topology-key=topology.k8s.io/zone --token-ttl=24h0m0s CACHE_KEY=users123
"uri":"/api/v1/nodes?allowWatchBookmarks=true\u0026resourceVersion=1\u0026timeoutSeconds=300"
cannot sync "db-password": rpc error; cannot get "api-token": x509: unknown authority
connecting with password authentication; the Bearer token is missing
{"secrets":[{"name":"a"}],"credentials":[],"Authorization":["[REDACTED]"]}
"#;

fn plain(marked: &str) -> String {
    marked.replace(['«', '»'], "")
}

fn expected(marked: &str) -> String {
    marked.split(['«', '»']).step_by(2).collect::<Vec<_>>().join(MASK)
}

/// Checks every case, so that one run shows all that are wrong.
#[track_caller]
fn check<'a>(cases: impl IntoIterator<Item = &'a str>, mask: impl Fn(&str) -> String) {
    let wrong = cases.into_iter().filter(|marked| mask(&plain(marked)) != expected(marked));
    let wrong: Vec<_> = wrong.map(|marked| format!("{marked}\n  gave {}", mask(&plain(marked)))).collect();
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

/// `|` separates the arguments.
fn command(masker: &Masker, line: &str) -> String {
    masker.arguments(&Vec::from_iter(line.split('|'))).join("|")
}

fn masker_with_environment(variables: &[&str]) -> Masker {
    Masker::default().with_environment(variables.iter().map(|variable| variable.as_bytes()))
}

#[test]
fn credentials_of_the_usual_shapes_are_masked_and_nothing_around_them() {
    check(MARKED.lines(), |line| text(line).into());
}

#[test]
fn ordinary_text_stays_as_it_is() {
    check(ORDINARY.lines(), |line| text(line).into());
}

#[test]
fn masking_twice_changes_nothing_more() {
    let masked = expected(MARKED);
    check(masked.lines(), |line| text(line).into());
}

#[test]
fn a_credential_may_take_several_lines() {
    let cases = [
        "a: 1\npassword: |\n  «one\n  two»\nb: 2",
        "- name: DB_PASSWORD\n  value: «two words»\n- name: PORT\n  value: 80",
        "args:\n- --token\n- «abc»\n- --verbose",
        "mysql -h db \\\n  -p«hunter2»\nls -pla",
        "-----BEGIN RSA PRIVATE KEY-----\n«MIIE\nAB==»\n-----END RSA PRIVATE KEY-----\nnext",
        "Password:\nnext line",
        "password=«abc»\r\nuser=ann\r\n",
    ];
    check(cases, |lines| text(lines).into());
}

#[test]
fn an_argument_is_masked_whole_and_a_script_word_by_word() {
    let cases = [
        "app|--password|«two words;'x»|--port|80",
        "app|--password=«two words»|next",
        "app|--password|--port|80",
        "app|--password||next",
        "env|DB_PASSWORD=«two words»|app",
        "sh|-ec|PGPASSWORD=«hunter2» psql -h db",
        "mysql|-e|select 1; select 2|-p«two words»|shop",
        "mysql|-p|shop",
        "curl|-H|Authorization: Bearer «abc»|-u|ann:«a b»|http://web",
        "redis-cli|config|set|requirepass|«foobared»",
        "kubectl|get|secret|db-7d9f8c6b5d|-n|shop",
    ];
    check(cases, |line| command(&Masker::default(), line));
    assert_eq!(arguments(&["a\0b", "", "c"]), ["a\0b", "", "c"]);
    assert!(arguments(&[""; 0]).is_empty());
}

#[test]
fn an_environment_value_is_masked_whatever_its_name() {
    let masker = masker_with_environment(&[
        "GREETING=hunter2",
        "FROM_FILE=swordfish\n",
        "PHRASE=correct  horse\nbattery",
        "SHORT=abcd",
        "DB_NAME=orders",
        "PIN=4711",
        "DB_USER=postgres",
        "DB=mysql://app:tr0ub4dor@db/shop",
        "HOOK=https://example.com/hook/a1b2c3d4",
        "BLOB=/9j+4AAQSkZJRg==",
        "LONG=0123456789abcdefghijklmnopqrstuvwxyzABCDEF",
        "OVERLAP=r2-and-more",
        "JAVA_OPTS=-Xmx512m -Dmode=fast -Dseed=Zq81x --with Yk72w",
    ]);
    let cases = [
        "app|«hunter2»|--a=x«hunter2»y|«swordfish»|«4711»|«orders»",
        "app|«correct  horse\nbattery»|«correct»|«horse»|«battery»|horse",
        "app|«abcd»|-x«abcd»|a=«abcd»,b|abcde",
        "/usr/bin/postgres|-U|«postgres»|-D|/var/lib/postgresql",
        "app|«mysql://app:tr0ub4dor@db/shop»|«tr0ub4dor»|«https://example.com/hook/a1b2c3d4»|«/9j+4AAQSkZJRg==»",
        "app|«0123456789abcdefghijklmnopqrstuvwxyz»",
        "app|«hunter2-and-more»",
        "title: worker «hunter2»",
        "java|-Xmx512m|-Dmode=fast|-Dseed=«Zq81x»|--with|«Yk72w»",
    ];
    check(cases, |line| command(&masker, line));
}

#[test]
fn paths_ports_and_hosts_in_the_environment_stay() {
    let variables = "PATH=/usr/bin:/bin HOME=/root HOSTNAME=web-7d9f8c6b5d-x2k8p PORT=8080 DB_HOST=postgres \
        PEER=db.shop.svc CACHE=redis:6379 POD_IP=10.1.2.3 KUBERNETES_PORT=tcp://10.96.0.1:443 LOG=debug MEMORY=512Mi \
        JAVA_HOME=/usr/lib/jvm/java-17-openjdk-amd64 POD_NAMESPACE=shop API=http://api:8080/v1 TIMEOUT_MS=100000 \
        TOKEN_FILE=/run/secrets/token TLS_KEY=/etc/tls/tls.key USE_AUTH=true BROKERS=a:9092,b:9092 EMPTY= N=1 \
        MY_POD_NAME=web-7d9f8c6b5d-x2k8p";
    let variables = Vec::from_iter(variables.split(' '));
    assert_eq!(masker_with_environment(&variables).environments(), 0);
}

#[test]
fn a_secret_that_only_looks_like_an_address_is_masked() {
    let masker = masker_with_environment(&[
        "LOGIN=admin:12345",
        "SEED=correct.horse.io",
        "PING=https://hc.example/ping/a1b2-c3d4",
    ]);
    check(["app|«admin:12345»|«correct.horse.io»|«https://hc.example/ping/a1b2-c3d4»"], |line| {
        command(&masker, line)
    });
}

#[test]
fn a_value_is_masked_to_its_end() {
    let cases =
        ["a=1\npassword=«two words»\nb=2", "passwords:\n  - «one\n  - two»\nnext: 1", r"app --password=«ab\;c=d» x"];
    check(cases, |line| text(line).into());
}

#[test]
fn a_child_adds_only_what_its_parent_did_not_have() {
    let parent = masker_with_environment(&["A=hunter2"]);
    assert_eq!(parent.with_environment([&b"A=hunter2"[..], b"SHLVL=2"]).environments(), 1);
    let child = parent.with_environment([&b"B=swordfish"[..]]);
    check(["app|«hunter2»|«swordfish»"], |line| command(&child, line));
    check(["app|«hunter2»|swordfish"], |line| command(&parent, line));
}

#[test]
fn reveal_masks_nothing() {
    let masker = Masker::unless(true).with_environment([&b"A=hunter2"[..]]);
    assert_eq!(masker.text(&plain(MARKED)), plain(MARKED));
    assert_eq!(masker.named("password", "hunter2"), "hunter2");
}

fn deployment(password: &str) -> serde_json::Value {
    let container = json!({"name": "db", "image": "mysql:8", "command": ["mysql"], "args": [format!("-p{password}"), password],
        "env": [{"name": "DB_PASSWORD", "value": password}, {"name": "URL", "value": format!("mysql://a:{password}@db")},
            {"name": "MODE", "value": "fast"}, {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "a", "key": "token"}}}],
        "readinessProbe": {"httpGet": {"path": format!("/?token={password}"),
            "httpHeaders": [{"name": "Authorization", "value": format!("Bearer {password}")}]}}});
    let mut object = json!({"kind": "Deployment", "metadata": {"name": "auth", "labels": {"app": "token"}},
        "spec": {"containers": [container], "adminPassword": password, "volumes": [{"secret": {"secretName": "db"}}],
            "config": format!("user: ann\npassword: {password}\n"),
            "extra": [{"apiVersion": "v1", "kind": "Secret", "data": {"a": password}}]}});
    let applied = format!("{object}\n");
    object["metadata"]["annotations"] = json!({"kubectl.kubernetes.io/last-applied-configuration": applied});
    object
}

#[test]
fn an_object_loses_its_credentials_and_nothing_else() {
    let mut object = deployment("hunter2");
    Masker::default().object(&mut object);
    assert_eq!(object, deployment(MASK));
}

#[test]
fn a_tag_changes_with_the_value_and_with_the_run() {
    let masked = |masker: &Masker, password| {
        let mut object = deployment(password);
        masker.object(&mut object);
        object
    };
    let masker = Masker::tagged().unwrap();
    let first = masked(&masker, "hunter2");
    assert!(!first.to_string().contains("hunter2"), "{first}");
    assert_eq!(first, masked(&masker, "hunter2"));
    for other in [masked(&masker, "hunter3"), masked(&Masker::tagged().unwrap(), "hunter2")] {
        for field in
            ["/metadata", "/spec/config", "/spec/extra", "/spec/containers/0/args/0", "/spec/containers/0/env/1"]
        {
            assert_ne!(first.pointer(field), other.pointer(field), "{field}");
        }
    }
}

#[test]
fn a_secret_loses_every_value_and_keeps_the_tags_that_it_has() {
    let annotations = json!({"copy": "hunter2", "meta.helm.sh/release-name": "shop"});
    let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"annotations": annotations},
        "data": {"a": "hunter2"}, "stringData": {"password": "hunter2"}});
    Masker::tagged().unwrap().secret(&mut secret);
    assert!(!secret.to_string().contains("hunter2") && secret.to_string().contains("shop"), "{secret}");
    let mut replayed = secret.clone();
    Masker::tagged().unwrap().object(&mut replayed);
    assert_eq!(replayed, secret);
}

/// With quadratic cost, each of these would take many minutes.
#[test]
fn repeating_what_a_finder_looks_for_does_not_make_it_read_again() {
    let masker = masker_with_environment(&[&format!("A={}b", "a".repeat(100_000))]);
    let units =
        ["a", "key=", "token:", "a://", "@", "eyJ-", "\\", " -", "curl -u ", "<pw>", "-----BEGIN PRIVATE KEY----- ."];
    for unit in units {
        let long = unit.repeat(100_000 / unit.len());
        assert!(masker.text(&long).len() <= long.len() * MASK.len(), "{unit}");
    }
}

#[test]
fn the_folders_above_a_value_with_slashes_are_masked() {
    let masker = masker_with_environment(&["KEY=wJalrXUtnFEMI/K7MDENG/bPxRfiCY9", "ZONE=billing/Eu-1"]);
    for (path, expected) in [
        ("/e/wJalrXUtnFEMI", "/e/(masked)"),
        ("/e/wJalrXUtnFEMI/K7MDENG/", "/e/(masked)/"),
        ("/e/wJalrXUtnFEMI/K7MDENG/other", "/e/(masked)/other"),
        ("/etc/billing/conf", "/etc/billing/conf"),
    ] {
        assert_eq!(String::from_utf8_lossy(&masker.path(path.as_bytes())), expected);
    }
}

#[test]
fn a_path_keeps_plain_names_that_are_no_credentials() {
    let masker = masker_with_environment(&["APP=billing", "DB_PASSWORD=swordfish", "DB=x://a:marlin@b", "SEED=s3ed"]);
    for (path, expected) in [
        ("/etc/billing/billing.conf", "/etc/billing/billing.conf"),
        ("/srv/billing", "/srv/(masked)"),
        ("/swordfish/marlin/s3ed/key", "/(masked)/(masked)/(masked)/key"),
    ] {
        assert_eq!(masker.path(path.as_bytes()), expected.as_bytes());
    }
}

#[test]
fn fuzz_texts() {
    const VALUE: &str = "Zq81-Yk72w";
    let masker = masker_with_environment(&[&format!("A={VALUE}"), "B=ééééééééééééééééééé"]);
    let samples = MARKED.lines().chain(ORDINARY.lines()).filter(|line| !line.is_empty()).map(plain);
    let words = ["\0", "\n", "\\", "\"", ": |\n ", "éééééééééééééééééè", VALUE];
    fuzz(samples).words(words).rounds(1500).text(|input| {
        let masked = masker.text(input);
        assert!(!masked.contains(VALUE) && (masked == input || masked.contains(MASK)));
        assert!(input.contains('\u{fffd}') || !masked.contains('\u{fffd}'), "a character was cut");
        let words = Vec::from_iter(input.split(' '));
        assert_eq!(masker.arguments(&words).len(), words.len());
        assert!(!text(&format!("{input}\n\nurl=x://a:{VALUE}@b")).contains(&format!(":{VALUE}@")));
        masker.named(input, input);
        masker_with_environment(&[input]).text(input);
    });
}

#[test]
fn fuzz_objects() {
    fuzz_values([deployment("hunter2")]).rounds(200).json(|mut object| {
        Masker::default().object(&mut object);
        assert_ne!(object["spec"]["adminPassword"], "hunter2");
    });
}
