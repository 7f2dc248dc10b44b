//! Folded stacks, which flame graph tools read, and the flame graph itself.

use std::{collections::BTreeMap, io, io::Write};

use inferno::flamegraph::{self, Options, color::MultiPalette};
use nodescope_client::profile::Profile;
use nodescope_proto::v1::{Frame, FrameKind};

use super::{headline, home, waiting_for};
use crate::output::text::escape;

/// A name that the format, and XML, take as just a name.
fn literal(name: &str) -> String {
    let mut name = escape(name).replace(';', ",").replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}").trim().to_owned();
    // A number at the end would be read as a count, and `#` at the start as a comment.
    if let Some((start, _)) =
        name.rsplit_once(' ').filter(|(_, end)| end.bytes().all(|it| it.is_ascii_digit() || it == b'.'))
    {
        name.replace_range(start.len()..=start.len(), "_");
    }
    if name.is_empty() || name.starts_with('#') { format!("_{name}") } else { name }
}

/// The suffixes are those by which flame graph tools pick a colour.
fn label(frame: &Frame) -> String {
    match frame.kind() {
        FrameKind::Kernel => literal(&frame.name()) + "_[k]",
        FrameKind::Python | FrameKind::Java | FrameKind::Jit => literal(&frame.to_string()) + "_[j]",
        _ => literal(&frame.name()),
    }
}

/// One line for each stack, outermost first. With `by_pod`, each begins with its pod.
pub fn lines(profile: &Profile, by_pod: bool) -> Vec<String> {
    let labels = Vec::from_iter(profile.frames.iter().map(label));
    let mut counts = BTreeMap::<_, u64>::new();
    for stack in &profile.stacks {
        let program = &profile.programs[stack.program as usize];
        let mut names = Vec::from_iter(by_pod.then(|| literal(&home(program))));
        names.push(literal(&program.command));
        names.extend(stack.cut.then(|| "[cut]".into()));
        names.extend(stack.frames.iter().rev().map(|frame| labels[*frame as usize].clone()));
        names.extend(profile.off_cpu.then(|| format!("[{}]", waiting_for(stack.reason()))));
        *counts.entry(names.join(";")).or_default() += stack.count;
    }
    counts.into_iter().map(|(stack, count)| format!("{stack} {count}\n")).collect()
}

pub fn flame_graph(profile: &Profile, by_pod: bool, mut out: impl Write) -> io::Result<()> {
    if profile.stacks.is_empty() {
        return out
            .write_all(br#"<svg xmlns="http://www.w3.org/2000/svg"><text x="10" y="20">no samples</text></svg>"#);
    }
    let mut options = Options::default();
    options.title = format!("{}, {:.0}", if profile.off_cpu { "Waiting" } else { "On a CPU" }, profile.started);
    options.subtitle = Some(headline(profile));
    options.colors = flamegraph::Palette::Multi(MultiPalette::Java);
    options.deterministic = true;
    options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
    flamegraph::from_lines(&mut options, lines(profile, by_pod).iter().map(String::as_str), out)
}

#[cfg(test)]
mod tests {
    use nodescope_client::profile::Program;
    use nodescope_fuzz::{assert_harmless, fuzz};
    use nodescope_proto::v1::SampledStack;

    use super::*;

    #[test]
    fn fuzz_names_in_flame_graphs() {
        fuzz(["</title><script>alert(1)</script>", "a;b 12", "# x\n\u{ffff}", "]]>&"]).rounds(100).text(|name| {
            let profile = Profile {
                frames: vec![Frame { function: Some(name.into()), ..Default::default() }],
                programs: vec![Program { node: String::new(), owner: None, service: None, command: name.into() }],
                stacks: vec![SampledStack { frames: vec![0], count: 7, ..Default::default() }],
                ..Default::default()
            };
            let folded = lines(&profile, false).concat();
            assert_eq!((folded.matches(';').count(), folded.lines().count()), (1, 1));
            let mut svg = Vec::new();
            flame_graph(&profile, false, &mut svg).unwrap();
            let svg = String::from_utf8(svg).unwrap();
            let frames = svg.split_once("total_samples=\"7\"").unwrap().1;
            assert_harmless(frames);
            // Three boxes of seven tags each, and two closing tags.
            assert_eq!((frames.matches('<').count(), frames.matches("(7 samples, 100.00%)").count() >= 2), (23, true));
        });
    }
}
