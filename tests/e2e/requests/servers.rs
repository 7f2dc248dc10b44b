//! Each server runs on the loopback of an empty network, on a port that is not its protocol's own.

use std::{collections::BTreeMap, fs};

use nix::sys::signal::Signal;
use nodescope_tests::{Lab, Running, json::one, nginx, packets::in_empty_network, wait_until};
use serde_json::{Value, json};

use super::statuses;

/// Makes root look like another user, for the programs that refuse it.
const AS_USER: &str = "unshare --map-user=65534 --map-group=65534";

/// Starts a server, and waits for its port.
fn serve(lab: &Lab, port: u16, script: &str) -> Running {
    let path = format!("PATH={}/bin:$PATH", nginx::servers_folder(lab));
    let mut server = lab.script(&format!("ip link set lo up mtu 1500; {path}; {script}")).spawn();
    wait_until("the server", || {
        assert!(server.is_running(), "{}", server.stderr());
        !lab.command("ss", &format!("-Hlnt sport = {port}")).ok().is_empty()
    });
    server
}

/// Runs `clients` under tcpdump, which writes `dump.pcap`, and under a live `requests`. Both must give the same counts.
/// Returns the report on the file.
fn record(lab: &Lab, clients: &str) -> Value {
    let tcpdump = lab
        .command("tcpdump", "-i any -U --immediate-mode -B 65536 -Z root -w dump.pcap")
        .spawn()
        .until("listening on");
    let live = lab.nodescope("requests --local -o json").spawn().until("capturing in");
    let script = format!(
        "PATH={}/bin:$PATH; {clients}\n echo the-last-packet >/dev/udp/127.0.0.1/9",
        nginx::servers_folder(lab)
    );
    lab.script(&script).ok();
    wait_until("tcpdump", || lab.command("grep", "-q the-last-packet dump.pcap").succeeds());
    [&tcpdump, &live].into_iter().for_each(|capture| capture.signal(Signal::SIGINT));
    tcpdump.finish().fails(0, "\n0 packets dropped by kernel");
    let live: Value = serde_json::from_str(&live.finish().ok()).unwrap();
    let report = lab.nodescope("requests -r dump.pcap -o json").json();
    for protocol in ["http", "http2", "grpc", "dns", "redis", "postgres", "tls", "tcp"] {
        assert_eq!(statuses(&live, protocol), statuses(&report, protocol), "{protocol}");
    }
    assert_eq!([&report["coverage"]["missingBytes"], &report["coverage"]["unreadableMessages"]], [0, 0]);
    assert!(
        !lab.nodescope("requests -r dump.pcap --each").ok().contains("hunter2")
            && !report.to_string().contains("hunter2")
    );
    report
}

/// How often tshark finds each value of a field, under the name that `rename` gives it.
fn by_tshark(lab: &Lab, arguments: &str, rename: impl Fn(&str) -> &str) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    let fields = lab.command("tshark", &format!("-n -r dump.pcap -T fields {arguments}")).ok();
    for value in fields.split([',', '\n']).filter(|value| !value.is_empty()) {
        *counts.entry(rename(value).into()).or_default() += 1;
    }
    counts
}

fn row(report: &Value, fields: Value) -> &Value {
    one(report["items"].as_array().unwrap(), fields)
}

#[test]
fn nginx_in_each_version_of_http_and_under_tls() {
    let lab = Lab::shared();
    let folder = lab.file("").display().to_string();
    lab.script("seq 200000 >big.txt; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=web -keyout key -out crt").ok();
    let http = format!(
        "gzip on; gzip_types *; root {folder}; ssl_certificate {folder}/crt; ssl_certificate_key {folder}/key; http2 on;
         server {{ listen 6379; listen 6443 ssl; client_max_body_size 1k;
             location /users/ {{ return 200 hunter2; }} location /busy {{ return 503; }} location /drop {{ return 444; }} }}
         server {{ listen 6443 ssl; server_name refused.test; ssl_reject_handshake on; }}"
    );
    in_empty_network(|| {
        let _nginx = serve(&lab, 6379, &nginx::script(&nginx::servers_folder(&lab), &folder, &http));
        let report = record(
            &lab,
            r"get() { curl -s -u a:hunter2 $@ >/dev/null; }; at=http://127.0.0.1:6379
              get $at/users/{1,22,333}?token=hunter2 $at/busy $at/none $at/big.txt; get --compressed $at/big.txt $at/busy
              get -I $at/big.txt $at/users/4; get -0 $at/busy; get -H Expect:100-continue -T big.txt $at/up; get $at/drop
              for path in users/5 busy big.txt; do get --http2-prior-knowledge $at/$path; done
              exec 3<>/dev/tcp/127.0.0.1/6379
              printf 'GET /%s HTTP/1.1\r\nHost: a\r\nConnection: %s\r\n\r\n' big.txt keep-alive busy keep-alive users/6 close >&3; cat <&3 >/dev/null
              secure() { name=$1; shift; get --resolve $name:6443:127.0.0.1 $@ https://$name:6443/users/7; }
              secure new.test -k; secure old.test -k --tls-max 1.2; secure refused.test -k; secure unknown.test --tls-max 1.2
              get http://127.0.0.1:81/",
        );
        let mut ours = statuses(&report, "http");
        assert_eq!(ours.remove("closed by server"), Some(1));
        // tshark waits for the body that the answer to HEAD announces, and so misses those two.
        *ours.get_mut("200").unwrap() -= 2;
        let heads = lab
            .command(
                "tshark",
                "-r dump.pcap -d tcp.port==6379,http -Y http.request.method==HEAD -T fields -e tcp.stream",
            )
            .ok();
        let others = format!("-Y 'tcp.stream != {}'", heads.lines().next().unwrap());
        assert_eq!(ours, by_tshark(&lab, &format!("-d tcp.port==6379,http {others} -e http.response.code"), |it| it));
        assert_eq!(
            statuses(&report, "http2"),
            by_tshark(&lab, "-d tcp.port==6379,http -e http2.headers.status", |it| it)
        );
        row(&report, json!({"protocol": "http", "route": "GET /users/{id}", "count": 4, "port": 6379}));
        row(&report, json!({"protocol": "http2", "route": "GET /busy", "failed": 1}));
        row(&report, json!({"protocol": "tcp", "port": 81, "statuses": {"refused": 1}}));
        let handshakes = [
            ("new", "TLS 1.3"),
            ("old", "TLS 1.2"),
            ("refused", "UnrecognisedName from server"),
            ("unknown", "UnknownCA from client"),
        ];
        for (name, status) in handshakes {
            row(&report, json!({"protocol": "tls", "route": format!("{name}.test"), "statuses": {status: 1}}));
        }
        let revealed = lab.nodescope("requests -r dump.pcap --each --reveal").ok();
        assert!(
            revealed.contains("GET /users/22?token=hunter2: 200") && revealed.contains("    > Authorization: Basic")
        );
        let failed = lab.nodescope("requests -r dump.pcap --each --failed -o json").run().json_lines();
        assert!(failed.len() == 11 && failed.iter().all(|line| line["failed"] == true), "{failed:#?}");
        lab.nodescope("requests -r dump.pcap --slower 1h").fails(0, "no request like that");

        lab.script(
            "editcap -F pcapng dump.pcap new.pcapng; gzip -k new.pcapng; editcap -F nsecpcap dump.pcap nano.pcap",
        )
        .ok();
        lab.script("mergecap -w twice.pcapng dump.pcap dump.pcap; editcap -c 100 dump.pcap part.pcap").ok();
        for files in ["-r new.pcapng.gz", "-r - <nano.pcap", "-r twice.pcapng", "$(printf -- '-r %s ' part_*)"] {
            assert_eq!(
                lab.script(&format!("nodescope requests {files} -o json")).json()["items"],
                report["items"],
                "{files}"
            );
        }
        fs::write(lab.file("cut.pcap"), &fs::read(lab.file("dump.pcap")).unwrap()[..100_001]).unwrap();
        assert!(lab.nodescope("requests -r cut.pcap").fails(2, "ends in the middle").text().contains("GET /busy"));
        lab.nodescope("requests -r dump.pcap -r nano.pcap").fails(2, "could count twice");
        lab.nodescope("requests -r big.txt").fails(2, "neither pcap nor pcapng");
    });
}

#[test]
fn redis_with_pipelines_large_values_and_both_versions() {
    let lab = Lab::shared();
    in_empty_network(|| {
        let _redis = serve(&lab, 8080, "exec redis-server --port 8080 --save ''");
        let report = record(
            &lab,
            r"cli() { redis-cli -p 8080 $@ >/dev/null; }
              cli set key hunter2; cli incr key; cli lpush key a; cli get none; cli -3 config get save; seq 50000 | cli -x set big; cli get big
              redis-benchmark -p 8080 -q -n 960 -P 16 -c 1 -t rpush,lrange_100 >/dev/null",
        );
        let errors = by_tshark(&lab, "-d tcp.port==8080,resp -e resp.error", |it| it.split(' ').next().unwrap());
        let mut ours = statuses(&report, "redis");
        ours.remove("OK");
        assert_eq!((&ours, ours.len()), (&errors, 2));
        // tshark does not pair commands, so the server's own counts stand in.
        let counts =
            lab.command(format!("{}/bin/redis-cli", nginx::servers_folder(&lab)), "-p 8080 info commandstats").ok();
        for (name, rest) in counts.lines().filter_map(|line| line.strip_prefix("cmdstat_")?.split_once(":calls=")) {
            let calls: u64 = rest.split(',').next().unwrap().parse().unwrap();
            row(&report, json!({"route": name.replace('|', " ").to_uppercase(), "count": calls}));
        }
        row(&report, json!({"route": "LRANGE", "count": 960}));
    });
}

#[test]
fn postgresql_in_its_simple_and_its_extended_protocol() {
    let lab = Lab::shared();
    in_empty_network(|| {
        let start =
            format!("{AS_USER} initdb -NU me data >/dev/null && exec {AS_USER} postgres -FD data -p 8080 -k ''");
        let _postgres = serve(&lab, 8080, &start).until("ready to accept");
        let report = record(
            &lab,
            r#"export PGHOST=127.0.0.1 PGPORT=8080 PGUSER=me PGDATABASE=postgres
               psql -c "create table t (n int primary key, s text)" -c "insert into t values (1, 'hunter2')" -c "insert into t values (1, 'a')" \
                   -c "select * from absent" -c "select generate_series(1, 50000)" >/dev/null
               seq 2 2000 | psql -c "copy t (n) from stdin"; psql -d absent
               echo "select 1 / \$1::int \bind 0 \g" | psql
               printf '\\set n random(1, 999)\nselect s from t where n = :n;' >one.sql
               printf '\\startpipeline\nselect 1;\nupdate t set s = null where n = 1;\n\\endpipeline' >batch.sql
               for mode in simple extended prepared; do pgbench -n -M $mode -t 20 -f one.sql; done; pgbench -n -M prepared -t 5 -f batch.sql"#,
        );
        let mut ours = statuses(&report, "postgres");
        let all: u64 = ours.values().sum();
        ours.remove("OK");
        assert_eq!(
            (&ours, ours.len()),
            (&by_tshark(&lab, "-d tcp.port==8080,pgsql -Y pgsql.code -e pgsql.code", |it| it), 4)
        );
        let messages = by_tshark(&lab, "-d tcp.port==8080,pgsql -e pgsql.type", |it| it);
        assert_eq!(all, messages["Simple query"] + messages["Execute"] + messages["Startup message"]);
        row(&report, json!({"route": "select s from t where n = ?", "count": 60}));
        row(&report, json!({"route": "insert into t values (?)", "statuses": {"OK": 1, "23505": 1}}));
    });
}

#[test]
fn dnsmasq_by_udp_and_tcp_with_the_c_librarys_search_path() {
    let lab = Lab::shared();
    let many: String = (1..=60).map(|last| format!(" --host-record=many.test,192.0.2.{last}")).collect();
    let records = format!("--host-record=db.data.svc.cluster.local,api.example.com,192.0.2.1{many}");
    fs::write(
        lab.file("resolv.conf"),
        "nameserver 127.0.0.1\nsearch shop.svc.cluster.local svc.cluster.local cluster.local\noptions ndots:5\n",
    )
    .unwrap();
    in_empty_network(|| {
        let _dnsmasq = serve(
            &lab,
            53,
            &format!("exec dnsmasq --no-daemon --no-resolv --no-hosts --conf-file= --local=/#/ {records}"),
        );
        let ask = "for name in api.example.com db.data typo many.test.; do getent -s dns ahostsv4 $name; done; true";
        let address = "ip address add 192.0.2.99/32 dev lo";
        let report =
            record(&lab, &format!("{address}; unshare -m sh -c 'mount --bind resolv.conf /etc/resolv.conf; {ask}'"));
        let results = by_tshark(&lab, "-Y dns.flags.response==1 -e dns.flags.rcode", |it| {
            if it == "0" { "NOERROR" } else { "NXDOMAIN" }
        });
        assert_eq!(statuses(&report, "dns"), results);
        row(&report, json!({"route": "A api.example.com", "count": 4, "searchMisses": 3, "failed": 0}));
        row(&report, json!({"route": "A db.data", "count": 2, "searchMisses": 1, "failed": 0}));
        row(&report, json!({"route": "A typo", "count": 4, "searchMisses": 3, "failed": 1}));
        row(&report, json!({"route": "A many.test", "count": 2}));
    });
}

#[test]
fn etcd_by_grpc_with_its_statuses() {
    let lab = Lab::shared();
    in_empty_network(|| {
        let urls = "--listen-client-urls http://127.0.0.1:8080 --advertise-client-urls http://127.0.0.1:8080";
        let _etcd =
            serve(&lab, 8080, &format!("exec etcd --unsafe-no-fsync {urls}")).until("ready to serve client requests");
        let report = record(
            &lab,
            "export ETCDCTL_ENDPOINTS=127.0.0.1:8080; etcdctl put key hunter2; seq 50000 | etcdctl put big; etcdctl get big >/dev/null
             etcdctl get key --rev 999; etcdctl lease revoke 123; etcdctl endpoint health",
        );
        let name = |code: &str| {
            [("0", "OK"), ("5", "NOT_FOUND"), ("11", "OUT_OF_RANGE")].into_iter().find(|it| it.0 == code).unwrap().1
        };
        let details = lab.command("tshark", "-r dump.pcap -d tcp.port==8080,http2 -O http2").ok();
        let mut theirs = BTreeMap::new();
        for code in details.lines().filter_map(|line| line.trim().strip_prefix("Header: grpc-status: ")) {
            *theirs.entry(name(code).to_owned()).or_default() += 1;
        }
        assert_eq!((&statuses(&report, "grpc"), theirs.len()), (&theirs, 3));
        row(&report, json!({"route": "/etcdserverpb.KV/Put", "statuses": {"OK": 2}}));
    });
}
