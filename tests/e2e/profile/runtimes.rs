//! Whole and named stacks in each runtime.

use nodescope_tests::{Lab, subject};
use serde_json::json;

use super::{BRIEFLY, Folded, report, start};

#[test]
fn c_with_no_frame_pointers_has_whole_stacks_and_true_shares() {
    let lab = Lab::shared();
    start(&lab, "/subjects/c spin");
    let folded = Folded::of(&lab, "app");
    folded.expect(&["c;_start;", ";main;spin;work;"], 98..=100);
    folded.expect(&[";work;heavy"], 35..=65);
    folded.expect(&[";work;light"], 10..=32);
    folded.expect(&["[cut]"], 0..=1);
    let text = lab.nodescope(&format!("profile app {BRIEFLY}")).ok();
    let first = Vec::from_iter(text.lines().skip_while(|line| !line.ends_with("FUNCTION")).skip(1).take(2));
    assert!(first[0].ends_with("  heavy (c)") && first[1].contains("<- work <- spin <- main"), "{text}");
    assert!(text.contains("of stacks cut, 0.0% of samples lost"), "{text}");
}

#[test]
fn a_static_program_unwinds_through_a_signal_handler_and_into_the_kernel() {
    let lab = Lab::shared();
    start(&lab, "/subjects/c-static signal");
    subject::start(&lab, "zeros", "/subjects/c-static zeros", json!({}));
    Folded::of(&lab, "app").expect(&[";_start;", ";main;", "raise;", ";handler;spin;work;"], 98..=100);
    Folded::of(&lab, "zeros").expect(&[";main;read_zeros;read;", "vfs_read_[k]"], 90..=100);
}

#[test]
fn a_stack_deeper_than_its_copy_is_counted_as_cut() {
    let lab = Lab::shared();
    start(&lab, "/subjects/c deep 200");
    let profile = report(&lab, "app");
    assert_eq!((&profile["cut"], &profile["items"][0]["name"]), (&profile["samples"], &json!("heavy")));
    assert!(profile["items"].as_array().unwrap().iter().all(|item| item["name"] != "main"));
}

#[test]
fn cpp_and_rust_names_are_demangled() {
    let lab = Lab::shared();
    start(&lab, "/subjects/cpp");
    Folded::of(&lab, "app").expect(&[";_start;", ";main;shop::Cart<long>::heavy"], 60..=90);
    lab.kubectl("delete pod app --wait=false").ok();
    subject::start(&lab, "rust", "/subjects/rust", json!({}));
    Folded::of(&lab, "rust").expect(&[";_start;", ";subject::main;subject::heavy"], 60..=90);
}

#[test]
fn stripped_code_has_its_address_and_build_id_and_symbols_name_it() {
    let lab = Lab::shared();
    start(&lab, "/subjects/c-stripped spin");
    let debug = subject::built("c-stripped.debug");
    let from_binutils = |script: &str| lab.script(script).env("DEBUG", &debug).ok();
    let address = from_binutils(r#"nm "$DEBUG" | sed -n 's/^0*\(.*\) t heavy$/\1/p'"#);
    let build_id = from_binutils(r#"readelf -n "$DEBUG" 2>/dev/null | sed -n 's/.*Build ID: //p'"#);
    let hottest = &report(&lab, "app")["items"][0];
    assert_eq!(hottest["name"], format!("c-stripped+0x{address}"));
    assert_eq!(
        [&hottest["function"], &hottest["module"], &hottest["buildId"]],
        [&json!(null), &json!("/subjects/c-stripped"), &json!(build_id)]
    );

    lab.script(r#"mkdir -p 'my symbols/deep' other && cp "$DEBUG" 'my symbols/deep/x' && cp /bin/true other"#)
        .env("DEBUG", &debug)
        .ok();
    Folded::of(&lab, "app --symbols 'my symbols'").expect(&[";main;spin;work;heavy"], 35..=65);
    let other = lab.nodescope("profile app --duration 1s --symbols other").run();
    assert!(other.ok().contains(&build_id) && other.stderr.contains("are of other builds"), "{other:?}");
    lab.nodescope("profile app --symbols absent").fails(2, "cannot take symbols from absent");
}

#[test]
fn stripped_go_has_names() {
    let lab = Lab::shared();
    for program in ["go", "go-pie"] {
        subject::start(&lab, program, &format!("/subjects/{program}"), json!({}));
        Folded::of(&lab, program).expect(&["runtime.goexit;runtime.main;main.main;main.heavy"], 55..=90);
        lab.kubectl(&format!("delete pod {program} --wait=false")).ok();
    }
}

fn python_has_functions_files_and_lines(interpreter: &str) {
    let lab = Lab::shared();
    start(&lab, &format!("{interpreter} /subjects/subject.py"));
    let folded = Folded::of(&lab, "app");
    let call = ";work (/subjects/subject.py:40)_[j];";
    let heavy = folded.share(&["_bootstrap (", "threading.py:", call, "heavy (/subjects/subject.py:1"]);
    assert!((33..=67).contains(&(100 * heavy / folded.share(&[call]))) && heavy >= 20, "{folded:#?}");
    assert!(folded.share(&["heavy (/subjects/subject.py:11)"]) > folded.share(&["heavy (/subjects/subject.py:10)"]));
    assert!(folded.samples(|stack| stack.contains(";fünfte (/subjects/subject.py:35)")) > 0, "{folded:#?}");
    // It sleeps between its bursts, so frames that were read a moment late would be of that line.
    folded.expect(&["serve (/subjects/subject.py:57)"], 0..=15);
    assert_eq!(folded.samples(|stack| stack.contains("take (")), 0);

    let stacks = lab.nodescope("stacks app --no-pause").ok();
    let hung = Vec::from_iter(stacks.split("\n\n").filter(|it| it.contains("take (/subjects/subject.py:44)")));
    assert!(
        hung.len() == 1 && hung[0].contains("for a lock") && hung[0].contains("run (") && !hung[0].contains("cut:"),
        "{stacks}"
    );
}

macro_rules! pythons {
    ($($test:ident: $release:literal,)*) => {$(
        #[test]
        fn $test() {
            python_has_functions_files_and_lines(concat!("/subjects/python", $release, "/bin/python", $release));
        }
    )*};
}

pythons! {
    python_3_9: "3.9",
    python_3_10: "3.10",
    python_3_11: "3.11",
    python_3_12: "3.12",
    python_3_13: "3.13",
}

#[test]
fn debians_stripped_python() {
    python_has_functions_files_and_lines("/usr/bin/python3");
}

#[test]
fn python_code_that_is_freed_never_gets_the_name_of_what_takes_its_place() {
    let lab = Lab::shared();
    start(&lab, "/subjects/python3.13/bin/python3.13 /subjects/subject.py passing");
    let folded = Folded::of(&lab, "app");
    let samples = |caller, called| folded.samples(|stack| stack.contains(caller) && stack.contains(called));
    assert_eq!([samples(";calls_one (", ";two ("), samples(";calls_two (", ";one (")], [0, 0], "{folded:#?}");
    assert!(samples(";calls_one (", ";one (") > 0 && samples(";calls_two (", ";two (") > 0, "{folded:#?}");
}

#[test]
fn a_jvm_that_cannot_tell_inlined_loops_apart_gets_a_warning() {
    let lab = Lab::shared();
    for (pod, collector, is_warned) in [("serial", "-XX:+UseSerialGC", true), ("g1", "-XX:+UseG1GC", false)] {
        subject::start(&lab, pod, &subject::java(collector), json!({"resources": {"limits": {"cpu": "1"}}}));
        let outcome = lab.nodescope(&format!("profile {pod} {BRIEFLY}")).run();
        assert!(outcome.ok().contains("Subject."), "{outcome:?}");
        assert_eq!(outcome.stderr.contains("-XX:+DebugNonSafepoints"), is_warned, "{outcome:?}");
        lab.kubectl(&format!("delete pod {pod} --wait=false")).ok();
    }
}

#[test]
fn java_methods_need_no_flag_and_no_exec() {
    let lab = Lab::shared();
    let user = lab.user_with(&["inspect"]);
    for (pod, mode) in [("compiled", "-Xmixed"), ("interpreted", "-Xint")] {
        let java = subject::java(mode);
        subject::start(&lab, pod, &java, json!({"resources": {"limits": {"cpu": "1"}}}));
        let folded = Folded::of(&lab, &format!("{pod} {user}"));
        folded.expect(&["JavaMain;", ";Subject.main_[j];Subject.work_[j];Subject.heavy_[j]"], 50..=90);
        folded.expect(&["[cut]"], 0..=5);
        lab.kubectl(&format!("delete pod {pod} --wait=false")).ok();
    }
}

#[test]
fn node_js_is_named_by_its_perf_map_and_without_one_the_flag_is_given() {
    let lab = Lab::shared();
    let flags = "--perf-basic-prof --interpreted-frames-native-stack --no-turbo-inlining";
    subject::start(
        &lab,
        "app",
        &format!("/usr/bin/node {flags} /subjects/subject.js"),
        json!({"dataAt": "/tmp", "workingDir": "/tmp"}),
    );
    let frames = ["node::Start;", ";work (/subjects/subject.js:17)_[j];heavy (/subjects/subject.js:5)_[j]"];
    Folded::of(&lab, "app").expect(&frames, 50..=90);
    lab.kubectl("delete pod app --wait=false").ok();

    subject::start(&lab, "bare", "/usr/bin/node /subjects/subject.js", json!({}));
    let outcome = lab.nodescope(&format!("profile bare {BRIEFLY} -w -")).run();
    Folded::parse(&outcome.ok()).expect(&["[generated code]"], 80..=100);
    assert!(outcome.stderr.contains("start Node.js with --perf-basic-prof"), "{}", outcome.stderr);
}
