//! Parses a policy into a tree that remembers its lines, and finds the policy among manifests.

use std::fmt;

use reseat_proto::v1::Diagnostic;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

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

    fn text(&self, key: &str) -> &str {
        match self.get(key).map(|child| &child.node) {
            Some(Self::Text(text)) => text,
            _ => "",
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

fn at(line: u32, message: String) -> Diagnostic {
    Diagnostic { line, path: String::new(), message }
}

/// The parser takes more stack for 64 levels than a caller's thread may have, so it gets its own.
fn documents(text: &str, lines_before: u32) -> Result<Vec<Child>, Diagnostic> {
    std::thread::scope(|scope| {
        let parser = std::thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, || parse(text, lines_before));
        parser.map_err(|error| at(0, error.to_string()))?.join().map_err(|_| at(0, "not valid YAML".into()))?
    })
}

fn parse(text: &str, lines_before: u32) -> Result<Vec<Child>, Diagnostic> {
    const LIMITS: &str = "a policy is at most 1 MiB and 64 levels deep, with its aliases expanded";
    if text.len() > MAX_BYTES {
        return Err(at(0, format!("this is too large: {LIMITS}")));
    }
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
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
        let message = if said.contains("budget") || said.contains("limit") {
            format!("this is too large or too deep: {LIMITS} ({said})")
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

/// The policy in `text`, and a warning if another one follows it.
///
/// That is the first document, as it is upstream, unless that is some other Kubernetes manifest:
/// then it is the one policy among the manifests, by itself or in a ConfigMap.
pub(super) fn find_policy(text: &str) -> Result<(Child, Option<Diagnostic>), Diagnostic> {
    let mut documents = documents(text, 0)?;
    let is_policy =
        |node: &Node| node.text("kind") == "DeschedulerPolicy" || node.text("apiVersion").starts_with("descheduler/");
    let Some(first) = documents.first() else { return Ok((Child::default(), None)) };
    if is_policy(&first.node) || first.node.text("kind").is_empty() || first.node.text("apiVersion").is_empty() {
        let ignored =
            documents[1..].iter().find(|other| is_policy(&other.node) || other.node.get("profiles").is_some());
        let message = "only the first policy in a file is read, so this one does nothing: merge their profiles";
        let warning = ignored.map(|other| at(other.line, message.into()));
        return Ok((documents.swap_remove(0), warning));
    }

    let mut found = Vec::new();
    for manifest in documents.iter().flat_map(|document| match document.node.get("items") {
        Some(items) => items.node.children(),
        None => std::slice::from_ref(document),
    }) {
        if is_policy(&manifest.node) {
            found.push(manifest.clone());
        }
        let data = manifest.node.get("data").filter(|_| manifest.node.text("kind") == "ConfigMap");
        for entry in data.map_or(&[][..], |data| data.node.children()) {
            let Node::Text(inner) = &entry.node else { continue };
            if inner.contains("DeschedulerPolicy") || entry.key.starts_with("policy") && inner.contains("profiles") {
                found.extend(self::documents(inner, entry.line)?.into_iter().next());
            }
        }
    }
    match found.as_slice() {
        [_] => Ok((found.swap_remove(0), None)),
        [one, other, ..] => {
            Err(at(other.line, format!("a second policy, after the one on line {}: give only one", one.line)))
        }
        [] => {
            let kind = first.node.text("kind");
            Err(at(first.line, format!("this is a {kind}; no DeschedulerPolicy is here, by itself or in a ConfigMap")))
        }
    }
}
