//! Parses a policy into a tree that remembers its lines, and finds the policy among manifests.

use std::fmt;

use foldhash::HashSet;
use reseat_proto::v1::Diagnostic;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::{DuplicateKeyPolicy, MergeKeyPolicy, Spanned};

/// A ConfigMap's limit. It also bounds what aliases expand to.
pub(super) const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 64;

#[derive(Debug, Clone, Default)]
pub(super) enum Node {
    #[default]
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    List(Vec<Child>),
    Map(Vec<Child>),
}

/// An item of a list, whose key is empty, or an entry of a map.
#[derive(Debug, Clone, Default)]
pub(super) struct Child {
    pub(super) key: String,
    pub(super) line: u32,
    pub(super) node: Node,
}

impl Node {
    pub(super) fn children(&self) -> &[Child] {
        match self {
            Self::List(children) | Self::Map(children) => children,
            _ => &[],
        }
    }

    /// Of repeated keys the last counts, as it does upstream.
    pub(super) fn get(&self, key: &str) -> Option<&Child> {
        self.children().iter().rfind(|child| child.key == key)
    }

    pub(super) fn text(&self, key: &str) -> &str {
        match self.get(key).map(|child| &child.node) {
            Some(Self::Text(text)) => text,
            _ => "",
        }
    }

    /// By YAML's rules a map's own key beats a merged one. Upstream's parser lets whichever comes last win.
    fn find_overriding_merges(&self, warnings: &mut Vec<Diagnostic>) {
        let mut earlier = HashSet::default();
        for Child { key, line, node } in self.children() {
            if key == "<<" {
                let maps =
                    if let Self::List(maps) = node { maps.iter().map(|map| &map.node).collect() } else { vec![node] };
                if let Some(Child { key, .. }) =
                    maps.into_iter().flat_map(Self::children).find(|merged| earlier.contains(&merged.key))
                {
                    let message = format!(
                        "`<<` comes after `{key}`, which it also sets. reseat keeps the value above, and kubernetes-sigs/descheduler takes the merged one. Move `<<` to the top of its map"
                    );
                    warnings.push(at(*line, message));
                }
            }
            earlier.insert(key);
            node.find_overriding_merges(warnings);
        }
    }

    fn shift(&mut self, lines: u32) {
        if let Self::List(children) | Self::Map(children) = self {
            for child in children {
                child.line += lines;
                child.node.shift(lines);
            }
        }
    }

    pub(super) fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Null => serde_json::Value::Null,
            Self::Bool(value) => (*value).into(),
            Self::Int(value) => serde_json::Number::from_i128(*value).into(),
            Self::Float(value) => (*value).into(),
            Self::Text(text) => text.as_str().into(),
            Self::List(items) => items.iter().map(|item| item.node.to_json()).collect(),
            Self::Map(entries) => entries.iter().map(|entry| (entry.key.clone(), entry.node.to_json())).collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Ok(Node::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        Ok(Node::Int(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        Ok(Node::Int(value.into()))
    }

    /// Upstream goes through JSON, where 600.0 is 600.
    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        Ok(if value.fract() == 0.0 && value.abs() < 1e18 { Node::Int(value as i128) } else { Node::Float(value) })
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(Node::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element::<Spanned<Node>>()? {
            items.push(Child { key: String::new(), line: item.referenced.line() as u32, node: item.value });
        }
        Ok(Node::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, node)) = map.next_entry::<Spanned<String>, Node>()? {
            entries.push(Child { line: key.defined.line() as u32, key: key.value, node });
        }
        Ok(Node::Map(entries))
    }
}

pub(super) fn at(line: u32, message: String) -> Diagnostic {
    Diagnostic { line, path: String::new(), message }
}

/// The parser takes more stack for 64 levels than a caller's thread may have, so it gets its own.
fn parse_apart(text: &str, lines_before: u32, merge_keys: MergeKeyPolicy) -> Result<Vec<Child>, Diagnostic> {
    std::thread::scope(|scope| {
        let parser = std::thread::Builder::new()
            .stack_size(16 << 20)
            .spawn_scoped(scope, || parse(text, lines_before, merge_keys));
        parser.map_err(|error| at(0, error.to_string()))?.join().map_err(|_| at(0, "not valid YAML".into()))?
    })
}

pub(super) fn documents(text: &str, lines_before: u32) -> Result<Vec<Child>, Diagnostic> {
    parse_apart(text, lines_before, MergeKeyPolicy::Merge)
}

/// Where upstream's parser would read the text otherwise.
fn differences(text: &str, lines_before: u32) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    let significant = (1..)
        .zip(text.trim_start_matches('\u{feff}').lines())
        .map(|(number, line)| (number, line.split('#').next().unwrap_or_default().trim()));
    let mut markers = significant.filter(|(_, line)| !line.is_empty() && !line.starts_with('%'));
    if let (Some((_, "---")), Some((line, "---" | "..."))) = (markers.next(), markers.next()) {
        let message = "the first document is empty. kubernetes-sigs/descheduler reads only that one, and evicts nothing; reseat reads the policy after it. Remove the extra `---`";
        warnings.push(at(line + lines_before, message.into()));
    }
    if text.contains("<<") {
        for document in parse_apart(text, lines_before, MergeKeyPolicy::AsOrdinary).unwrap_or_default() {
            document.node.find_overriding_merges(&mut warnings);
        }
    }
    warnings
}

fn parse(text: &str, lines_before: u32, merge_keys: MergeKeyPolicy) -> Result<Vec<Child>, Diagnostic> {
    const LIMITS: &str = "a policy is at most 1 MiB and 64 levels deep, with its aliases expanded";
    if text.len() > MAX_BYTES {
        return Err(at(0, format!("this is too large: {LIMITS}")));
    }
    let options = serde_saphyr::options! {
            duplicate_keys: DuplicateKeyPolicy::PassThrough,
            merge_keys: merge_keys,
    legacy_octal_numbers: true,
            with_snippet: false,
            budget: serde_saphyr::budget! {
                max_depth: MAX_DEPTH,
                max_total_scalar_bytes: MAX_BYTES,
                max_nodes: MAX_BYTES / 2,
                max_events: MAX_BYTES,
                enforce_alias_anchor_ratio: false,
            },
        };
    let parsed = serde_saphyr::from_multiple_with_options::<Spanned<Node>>(text, options).map_err(|error| {
        let line = error.location().map_or(0, |location| location.line() as u32);
        let said = error.to_string();
        let said = said.rsplit_once(" at line ").map_or(said.as_str(), |(said, _)| said);
        let source = text.lines().nth(line.saturating_sub(1) as usize).unwrap_or_default();
        // The parser stumbles over one of these only on a later line.
        let no_break_space = text.lines().take(line as usize).position(|earlier| earlier.contains(":\u{a0}"));
        let message = if said.contains("budget") || said.contains("limit") {
            format!("this is too large or too deep: {LIMITS} ({said})")
        } else if let Some(before) = no_break_space {
            let message = "a no-break space follows the colon here, as in text from a web page: type a plain space";
            return at(before as u32 + 1 + lines_before, message.into());
        } else if source.trim_start_matches(' ').starts_with('\t') {
            "this line is indented with a tab: YAML takes only spaces".into()
        } else if source.contains("{{") {
            format!("not valid YAML: {said}; if this is a Helm template, give the output of `helm template`")
        } else {
            format!("not valid YAML: {said}; check the indentation, quotes and brackets here")
        };
        at(line + lines_before, message)
    })?;
    let parsed = parsed.into_iter().filter(|document| !matches!(document.value, Node::Null));
    Ok(parsed
        .map(|Spanned { mut value, referenced, .. }| {
            value.shift(lines_before);
            Child { key: String::new(), line: referenced.line() as u32 + lines_before, node: value }
        })
        .collect())
}

/// A policy as it was found in a file.
#[derive(Default)]
pub(super) struct Found {
    pub(super) document: Child,
    pub(super) warnings: Vec<Diagnostic>,
    /// Whether the file holds nothing else.
    pub(super) is_whole_file: bool,
}

pub(super) fn is_policy(node: &Node) -> bool {
    node.text("kind") == "DeschedulerPolicy" || node.text("apiVersion").starts_with("descheduler/")
}

/// The policy in `text`.
///
/// That is the first document, as it is upstream, unless that is some other Kubernetes manifest:
/// then it is the one policy among the manifests, by itself or in a ConfigMap.
pub(super) fn find_policy(text: &str) -> Result<Found, Diagnostic> {
    let mut documents = documents(text, 0)?;
    let Some(first) = documents.first() else { return Ok(Found::default()) };
    if is_policy(&first.node) || first.node.text("kind").is_empty() || first.node.text("apiVersion").is_empty() {
        let ignored =
            documents[1..].iter().find(|other| is_policy(&other.node) || other.node.get("profiles").is_some());
        let message = "only the first policy in a file is read, so this one does nothing: merge their profiles";
        let mut warnings = differences(text, 0);
        warnings.extend(ignored.map(|other| at(other.line, message.into())));
        return Ok(Found { is_whole_file: documents.len() == 1, document: documents.swap_remove(0), warnings });
    }

    let (mut found, mut warnings) = (Vec::new(), Vec::new());
    for manifest in documents.iter().flat_map(|document| match document.node.get("items") {
        Some(items) => items.node.children(),
        None => std::slice::from_ref(document),
    }) {
        if is_policy(&manifest.node) {
            found.push(manifest.clone());
        }
        let data = if manifest.node.text("kind") == "ConfigMap" { manifest.node.get("data") } else { None };
        for entry in data.map_or(&[][..], |data| data.node.children()) {
            let Node::Text(inner) = &entry.node else { continue };
            if inner.contains("DeschedulerPolicy") || entry.key.starts_with("policy") && inner.contains("profiles") {
                found.extend(self::documents(inner, entry.line)?.into_iter().next());
                warnings.extend(differences(inner, entry.line));
            }
        }
    }
    match found.as_slice() {
        [_] => Ok(Found { document: found.swap_remove(0), warnings, is_whole_file: false }),
        [one, other, ..] => {
            Err(at(other.line, format!("a second policy, after the one on line {}: give only one", one.line)))
        }
        [] => {
            let kind = first.node.text("kind");
            Err(at(first.line, format!("this is a {kind}; no DeschedulerPolicy is here, by itself or in a ConfigMap")))
        }
    }
}
