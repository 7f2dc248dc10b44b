//! A conversation in each protocol, with what must come of it. In each, no two requests have the same route.

use crate::Side::{self, Client, Server};

pub struct Script {
    pub steps: Vec<(Side, Vec<u8>)>,
    pub results: &'static [&'static str],
}

fn steps<const N: usize>(steps: [(Side, &[u8]); N]) -> Vec<(Side, Vec<u8>)> {
    steps.map(|(side, bytes)| (side, bytes.to_vec())).into()
}

pub fn http1() -> Script {
    let steps = steps([
        (Client, b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\nGET /users/7?token=secret HTTP/1.1\r\nCookie: secret\r\n\r\n"),
        (Server, b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nsecret..."),
        (Client, b"HEAD /b HTTP/1.1\r\n\r\nGET /c HTTP/1.1\r\n\r\nDELETE /d HTTP/1.1\r\n\r\n"),
        (Server, b"HTTP/1.1 404 No\r\nContent-Length: 500\r\n\r\n"),
        (Server, b"HTTP/1.1 503 Busy\r\nTransfer-Encoding: chunked\r\n\r\n3;a=b\r\nabc\r\n0\r\nSum: 1\r\n\r\nHTTP/1.1 204\r\n\r\n"),
        (Client, b"PUT /e HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n"),
        (Server, b"HTTP/1.1 100 Continue\r\n\r\n"),
        (Client, b"6\r\nsecret\r\n0\r\n\r\n"),
        (Server, b"HTTP/1.1 201 Made\r\ncontent-length: 0\r\n\r\n"),
        (Client, b"GET /f HTTP/1.0\n\n"),
        (Server, b"HTTP/1.0 500 Oops\n\nuntil the end"),
    ]);
    Script {
        steps,
        results: &[
            "GET /users/{id}: 200",
            "HEAD /b: 404!",
            "GET /c: 503!",
            "DELETE /d: 204",
            "PUT /e: 201",
            "GET /f: 500!",
        ],
    }
}

pub fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
}

/// A field with a new name, which is added to the table.
pub fn field(name: &str, value: &str) -> Vec<u8> {
    [&[0x40, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
}

pub fn http2() -> Script {
    let call = |path| [&[0x83, 0x86][..], &field(":path", path)].concat();
    let grpc = field("content-type", "application/grpc");
    // RFC 7541, C.4.1: a GET of / with a Huffman-coded authority.
    let of_rfc = b"\x82\x86\x84\x41\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff";
    let steps = vec![
        (Server, frame(4, 0, 0, b"")),
        (Client, [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), frame(4, 0, 0, b""), frame(1, 5, 1, of_rfc)].concat()),
        (Client, [frame(1, 0, 3, &call("/a.B/C")), frame(9, 4, 3, &grpc), frame(0, 1, 3, b"secret")].concat()),
        // The content type is now the table's second entry.
        (Client, frame(1, 5 | 8, 5, &[&[2][..], &call("/a.B/D"), &[0xbf, 0, 0]].concat())),
        (Server, [frame(1, 4, 3, &[0x88]), frame(0, 0, 3, b"secret")].concat()),
        (Server, frame(1, 5, 5, &[&[0x88][..], &field("grpc-status", "14")].concat())),
        (Server, frame(1, 5, 3, &field("grpc-status", "0"))),
        (Server, [frame(1, 4, 1, &[0x8d]), frame(0, 1, 1, b"gone")].concat()),
        (Client, frame(1, 5, 7, &call("/reset/12"))),
        (Server, frame(3, 0, 7, &[0, 0, 0, 2])),
    ];
    Script {
        steps,
        results: &["/a.B/D: UNAVAILABLE!", "/a.B/C: OK", "GET /: 404!", "POST /reset/{id}: reset by server!"],
    }
}

pub fn redis() -> Script {
    let steps = steps([
        (Client, b"*3\r\n$3\r\nset\r\n$6\r\nsecret\r\n$8\r\nsecret\r\n\r\n"),
        (Server, b"+OK\r\n"),
        (Client, b"*2\r\n$4\r\nINCR\r\n$6\r\nsecret\r\n*3\r\n$6\r\nCONFIG\r\n$3\r\nget\r\n$1\r\n*\r\nPING secret\r\n"),
        (Server, b"-ERR secret\r\n>2\r\n+invalidate\r\n_\r\n|1\r\n+a\r\n:1\r\n%1\r\n$1\r\na\r\n*2\r\n$-1\r\n*0\r\n"),
        (Server, b"-LOADING wait\r\n"),
        (Client, b"*2\r\n$3\r\nGET\r\n$0\r\n\r\n"),
        (Server, b"$-1\r\n"),
    ]);
    Script { steps, results: &["SET: OK", "INCR: ERR!", "CONFIG GET: OK", "PING: LOADING!", "GET: OK"] }
}

/// Messages of PostgreSQL, each a type and then its body.
pub fn messages(all: &[&[u8]]) -> Vec<u8> {
    all.iter().flat_map(|it| [&it[..1], &(it.len() as u32 + 3).to_be_bytes(), &it[1..]].concat()).collect()
}

pub fn postgres() -> Script {
    let (bind, execute): (&[u8], &[u8]) = (b"B\0\0\0\0\0\x01\0\0\0\x06secret\0\0", b"E\0\0\0\0\0");
    let steps = vec![
        (Client, b"\0\0\0\x08\x04\xd2\x16\x2f".into()),
        (Server, b"N".into()),
        (Client, b"\0\0\0\x10\0\x03\0\0user\0a\0\0".into()),
        (Server, messages(&[b"R\0\0\0\0", b"ZI"])),
        (Client, messages(&[b"Qselect 'secret'; select 2\0"])),
        (Server, messages(&[b"T..", b"Dsecret", b"CSELECT 1\0", b"CSELECT 1\0", b"ZI"])),
        (
            Client,
            messages(&[
                b"P\0insert $1\0\0\0",
                bind,
                execute,
                b"P\0update $1\0\0\0",
                bind,
                execute,
                b"P\0delete\0\0\0",
                bind,
                execute,
                b"S",
            ]),
        ),
        (Server, messages(&[b"1", b"2", b"CINSERT\0", b"1", b"2", b"EVERROR\0C40P01\0Msecret\0\0", b"ZI"])),
        (Client, messages(&[b"Pname\0selec\0\0\0", b"S"])),
        (Server, messages(&[b"EC42601\0\0", b"ZI"])),
        (Client, messages(&[b"Qvacuum\0"])),
        (Server, messages(&[b"EVFATAL\0C57P01\0\0"])),
    ];
    let results = &[
        "(login): OK",
        "select ?; select ?: OK",
        "insert ?: OK",
        "update ?: 40P01!",
        "delete: skipped",
        "selec: 42601!",
        "vacuum: 57P01!",
    ];
    Script { steps, results }
}

/// A query for an address, or with a `result` its answer.
pub fn dns(id: u8, name: &str, result: Option<u8>) -> Vec<u8> {
    let flags = result.map_or([1, 0], |result| [0x81, 0x80 | result]);
    let labels = name.split('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat());
    [0, id].into_iter().chain(flags).chain([0, 1, 0, 0, 0, 0, 0, 0]).chain(labels).chain([0, 0, 1, 0, 1]).collect()
}

pub fn dns_over_tcp() -> Script {
    let framed = |id, name, result| [vec![0, dns(id, name, result).len() as u8], dns(id, name, result)].concat();
    let steps = vec![
        (Client, [framed(1, "a.example", None), framed(2, "B.example", None)].concat()),
        (Server, [framed(2, "b.example", Some(2)), framed(1, "a.example", Some(0))].concat()),
    ];
    Script { steps, results: &["A b.example: SERVFAIL!", "A a.example: NOERROR"] }
}

pub fn record(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind, 3, 3, 0, body.len() as u8], body].concat()
}

pub fn client_hello() -> Vec<u8> {
    let name = b"\0\x13\0\0\0\x0f\0\x0d\0\0\x0adb.example";
    record(22, &[&[1, 0, 0, 62, 3, 3][..], &[0; 32], &[0, 0, 2, 0x13, 1, 1, 0], name].concat())
}

pub fn server_hello(extensions: &[u8]) -> Vec<u8> {
    record(22, &[&[2, 0, 0, 38 + extensions.len() as u8, 3, 3][..], &[0; 32], &[0, 0x13, 1, 0], extensions].concat())
}

pub const ONLY_TLS_1_3: &[u8] = &[0, 6, 0, 43, 0, 2, 3, 4];

pub fn tls() -> Script {
    let steps = vec![
        (Client, client_hello()),
        (Server, [server_hello(ONLY_TLS_1_3), record(20, &[1]), record(23, &[7; 90])].concat()),
        (Client, [record(20, &[1]), record(23, &[7; 53])].concat()),
    ];
    Script { steps, results: &["db.example: TLS 1.3"] }
}

pub fn all() -> [Script; 6] {
    [http1(), http2(), redis(), postgres(), dns_over_tcp(), tls()]
}
