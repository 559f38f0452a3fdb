//! How much memory JSON may take once it is decoded, estimated by one pass that allocates nothing.
//!
//! Its length says little: an empty container is three bytes of text, and hundreds in memory.

/// What is kept of an object or a list, and of any other value, at most.
const KEPT: [usize; 2] = [192, 32];
/// What they take while they are decoded. The items of a list are decoded one at a time.
const PASSING: [usize; 2] = [1400, 64];

/// In bytes, and without the JSON itself.
pub fn weigh_json(json: &[u8]) -> usize {
    let (mut kept, mut document, mut item, mut peak) = (0, 0, 0, 0);
    let (mut rest, mut depth, mut is_in_items) = (json, 0usize, false);
    while let Some(&byte) = rest.split_off_first() {
        let kind = match byte {
            b'"' => {
                if depth == 1 {
                    is_in_items = starts_list_of_items(rest);
                }
                rest = after_string(rest);
                continue;
            }
            b'}' | b']' => {
                depth = depth.saturating_sub(1);
                match depth {
                    0 => (document, item) = (0, 0),
                    2 => item = 0,
                    _ => {}
                }
                continue;
            }
            b'{' | b'[' => {
                depth += 1;
                usize::from(byte == b'[')
            }
            b',' => 1,
            _ => continue,
        };
        kept += KEPT[kind];
        *(if is_in_items { &mut item } else { &mut document }) += PASSING[kind];
        peak = peak.max(document + item);
    }
    kept + peak
}

/// Whether the text after an opening quote is the key `items` with a list. Any other value is decoded whole.
fn starts_list_of_items(text: &[u8]) -> bool {
    let value = text.strip_prefix(b"items\"").and_then(|rest| rest.trim_ascii_start().strip_prefix(b":"));
    value.is_some_and(|value| value.trim_ascii_start().starts_with(b"["))
}

fn after_string(mut text: &[u8]) -> &[u8] {
    while let Some(at) = text.iter().position(|&byte| byte == b'"' || byte == b'\\') {
        if text[at] == b'"' {
            return &text[at + 1..];
        }
        text = text.get(at + 2..).unwrap_or_default();
    }
    &[]
}

#[cfg(test)]
mod tests {
    use super::weigh_json;

    #[test]
    fn many_small_items_weigh_less_than_one_that_is_as_large_and_text_weighs_nothing() {
        let weigh =
            |before: &str, after: &str| weigh_json(format!("{before}{}{{}}{after}", "{},".repeat(10_000)).as_bytes());
        let (listed, nested) = (weigh(r#"{"items": ["#, "]}"), weigh(r#"{"items": [{"spec": ["#, "]}]}"));
        assert!(
            listed * 5 < nested && weigh(r#"{"kind": "items", "other": ["#, "]}") > listed * 5,
            "{listed} {nested}"
        );
        assert!(
            weigh_json(format!(r#"{{"items": {{{}"a": 0}}}}"#, r#""a": {},"#.repeat(10_000)).as_bytes()) > listed * 5
        );
        assert!(weigh(r#"{"note": "\""#, r#""}"#) < 10_000);
    }
}
