//! Long answers: lists, decoded as their bytes arrive, and the lines of a watch.

use std::{sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use http::{Request, header};
use http_body_util::BodyExt;
use reseat_proto::{
    Object, Snapshot,
    kubernetes::{Decoded, Decoder, ListError, ListReader, PodListReader},
    v1::Kind,
};
use tokio::time::timeout;

use super::{Api, ApiError, Body, JSON, lost, root_cause};

/// A list that pauses this long is given up.
const LIST_SILENCE: Duration = Duration::from_secs(60);
/// A watch sends a bookmark about once a minute.
const WATCH_SILENCE: Duration = Duration::from_secs(180);
const MAX_LINE: usize = 16 << 20;
/// A list is passed on in batches of at least this many objects.
const BATCH: usize = 256;
const LISTED_DEFECTS: usize = 20;

struct Chunks {
    body: Body,
    address: Arc<str>,
    is_protobuf: bool,
}

impl Chunks {
    async fn next(&mut self, silence: Duration) -> Result<Option<Bytes>, ApiError> {
        let frame = timeout(silence, self.body.frame())
            .await
            .map_err(|_| lost(&self.address, format_args!("silent for {silence:?}")))?;
        let frame = frame.transpose().map_err(|error| lost(&self.address, root_cause(&*error)))?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }
}

enum Reader {
    Json(ListReader),
    Protobuf(PodListReader),
}

/// Decodes the JSON item at the start of its input, and says how long it was.
fn items(
    kind: Kind,
    decoder: &mut Decoder,
    mut found: impl FnMut(Decoded),
) -> impl FnMut(&[u8]) -> serde_json::Result<usize> {
    move |json| {
        let (decoded, used) = decoder.decode(kind, json)?;
        found(decoded);
        Ok(used)
    }
}

/// A list that is being read.
pub(crate) struct Listing<'d> {
    kind: Kind,
    chunks: Chunks,
    reader: Option<Reader>,
    decoder: &'d mut Decoder,
    /// Set once the last batch has been read.
    pub(crate) resource_version: String,
    /// What could not be read of single objects.
    pub(crate) defects: Vec<String>,
}

impl Listing<'_> {
    /// The next objects, or `None` after the last.
    pub(crate) async fn batch(&mut self) -> Result<Option<Vec<Object>>, ApiError> {
        let mut objects = Vec::new();
        while objects.len() < BATCH && self.reader.is_some() {
            let chunk = self.chunks.next(LIST_SILENCE).await?;
            self.read(chunk, &mut objects).map_err(|error| lost(&self.chunks.address, error))?;
        }
        Ok(Some(objects).filter(|objects| !objects.is_empty()))
    }

    /// Takes in one chunk, or the end.
    fn read(&mut self, chunk: Option<Bytes>, objects: &mut Vec<Object>) -> Result<(), ListError> {
        let found = |decoded: Decoded| {
            objects.extend(decoded.object);
            let defect = decoded.defect.filter(|_| self.defects.len() < LISTED_DEFECTS);
            self.defects.extend(defect.map(|defect| defect.to_string()));
        };
        match (chunk, &mut self.reader) {
            (Some(chunk), Some(Reader::Protobuf(reader))) => reader.feed(&chunk, self.decoder, found)?,
            (Some(chunk), Some(Reader::Json(reader))) => reader.feed(&chunk, items(self.kind, self.decoder, found))?,
            (_, reader) => match reader.take() {
                Some(Reader::Protobuf(reader)) => self.resource_version = reader.finish()?,
                Some(Reader::Json(reader)) => {
                    let metadata = reader.finish(items(self.kind, self.decoder, found))?;
                    self.resource_version = metadata["resourceVersion"].as_str().unwrap_or("").into();
                }
                None => {}
            },
        }
        Ok(())
    }
}

/// The lines of an open watch.
pub(crate) struct Lines {
    chunks: Chunks,
    buffer: BytesMut,
    /// How much of the buffer is known to hold no line end.
    searched: usize,
}

impl Lines {
    /// The next line, or `None` if the server has ended the watch in good order. Safe to cancel.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, ApiError> {
        loop {
            if let Some(end) = self.buffer[self.searched..].iter().position(|&byte| byte == b'\n') {
                let line = self.buffer.split_to(std::mem::take(&mut self.searched) + end + 1);
                return Ok(Some(line.freeze()));
            }
            self.searched = self.buffer.len();
            match self.chunks.next(WATCH_SILENCE).await? {
                Some(chunk) if self.searched < MAX_LINE => self.buffer.extend_from_slice(&chunk),
                None if self.buffer.is_empty() => return Ok(None),
                _ => return Err(lost(&self.chunks.address, "a watch event is cut short or too long")),
            }
        }
    }
}

impl Api {
    async fn chunks(&self, path: &str, accept: &str) -> Result<Chunks, ApiError> {
        let (response, address) = self.open(Request::get(path).header(header::ACCEPT, accept), Vec::new()).await?;
        let is_protobuf =
            response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == PodListReader::MEDIA_TYPE);
        Ok(Chunks { body: response.into_body(), address, is_protobuf })
    }

    /// Starts to list a kind in all namespaces, or with `namespace` in one.
    pub(crate) async fn list<'d>(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        query: &str,
        decoder: &'d mut Decoder,
    ) -> Result<Listing<'d>, ApiError> {
        let accept = if kind == Kind::Pod { &format!("{},{JSON}", PodListReader::MEDIA_TYPE) } else { JSON };
        let chunks = self.chunks(&format!("{}?{query}", collection(kind, namespace)), accept).await?;
        let reader = if chunks.is_protobuf {
            Reader::Protobuf(PodListReader::default())
        } else {
            Reader::Json(ListReader::default())
        };
        Ok(Listing {
            kind,
            chunks,
            reader: Some(reader),
            decoder,
            resource_version: String::new(),
            defects: Vec::new(),
        })
    }

    /// One kind, and what could not be read of single objects. `progress` is told how many each batch holds.
    pub(crate) async fn list_whole(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        query: &str,
        progress: impl Fn(usize),
    ) -> Result<(Snapshot, Vec<String>), ApiError> {
        let (mut snapshot, mut decoder) = (Snapshot::default(), Decoder::default());
        let mut listing = self.list(kind, namespace, query, &mut decoder).await?;
        while let Some(objects) = listing.batch().await? {
            progress(objects.len());
            objects.into_iter().for_each(|object| snapshot.push(object));
        }
        snapshot.kinds.insert(kind);
        Ok((snapshot, listing.defects))
    }

    pub(crate) async fn watch_kind(&self, kind: Kind, resource_version: &str) -> Result<Lines, ApiError> {
        let query = format!("watch=true&allowWatchBookmarks=true&resourceVersion={}", super::escaped(resource_version));
        self.watch(&format!("{}?{query}", collection(kind, None)), JSON).await
    }

    pub(crate) async fn watch(&self, path: &str, accept: &str) -> Result<Lines, ApiError> {
        Ok(Lines { chunks: self.chunks(path, accept).await?, buffer: BytesMut::new(), searched: 0 })
    }
}

fn collection(kind: Kind, namespace: Option<&str>) -> String {
    let within = namespace.map(|name| format!("namespaces/{}/", super::escaped(name))).unwrap_or_default();
    match kind.api() {
        ("", version, plural) => format!("/api/{version}/{within}{plural}"),
        (group, version, plural) => format!("/apis/{group}/{version}/{within}{plural}"),
    }
}
