//! What one actuator knows of the stored state, and the one request that it has out for it.

use std::time::Duration;

use tokio::{sync::mpsc, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{Document, Location, StateError, Stored};
use crate::api::{Api, ApiError};

const RETRY: Duration = Duration::from_secs(2);
/// A missing permission is seldom granted soon.
const RETRY_DENIED: Duration = Duration::from_secs(15);

#[derive(Debug)]
enum Standing {
    Unread,
    Known(Document),
    Unusable { error: StateError, retry_at: Instant },
}

/// The end of a read or a write.
#[derive(Debug)]
pub(crate) struct Synced {
    result: Result<Document, ApiError>,
    /// What was to be written.
    text: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Keeper {
    api: Api,
    pub(crate) location: Location,
    standing: Standing,
    is_busy: bool,
    /// The newest version seen, for its pause alone.
    newest: Document,
    /// Whether any read has succeeded.
    has_looked: bool,
    /// The text that was last read or written. Finding it again is no news.
    last_text: Option<Result<String, String>>,
    _follower: AbortOnDropHandle<()>,
}

impl Keeper {
    /// The receiver's documents are for [`Self::notice`].
    pub(crate) fn new(api: Api, location: Location) -> (Self, mpsc::Receiver<Document>) {
        let (documents, receiver) = mpsc::channel(4);
        let _follower = AbortOnDropHandle::new(tokio::spawn(location.clone().follow(api.clone(), documents)));
        (
            Self {
                api,
                location,
                standing: Standing::Unread,
                is_busy: false,
                newest: Document::default(),
                has_looked: false,
                last_text: None,
                _follower,
            },
            receiver,
        )
    }

    pub(crate) fn paused(&self) -> Option<&str> {
        self.newest.paused.as_deref()
    }

    /// The fault that hides whether evictions are paused. Having no right to look is not one.
    pub(crate) fn blindness(&self) -> Option<&StateError> {
        self.error().filter(|error| !self.has_looked && matches!(error, StateError::Api(error) if !error.is_denial()))
    }

    pub(crate) fn notice(&mut self, document: &Document) {
        self.has_looked = true;
        if !document.is_older_than(&self.newest) {
            self.newest = Document { version: document.version.clone(), paused: document.paused.clone(), text: None };
        }
    }

    /// Whether the first read has ended, one way or the other.
    pub(crate) fn is_settled(&self) -> bool {
        !matches!(self.standing, Standing::Unread)
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.is_busy
    }

    pub(crate) fn is_usable(&self) -> bool {
        matches!(self.standing, Standing::Known(_))
    }

    pub(crate) fn error(&self) -> Option<&StateError> {
        if let Standing::Unusable { error, .. } = &self.standing { Some(error) } else { None }
    }

    /// Has it read again, as a new leader must.
    pub(crate) fn distrust(&mut self) {
        self.standing = Standing::Unread;
    }

    /// A read, if one is due.
    pub(crate) fn read(&mut self) -> Option<impl Future<Output = Synced> + use<>> {
        let is_due = match self.standing {
            Standing::Unread => true,
            Standing::Known(_) => false,
            Standing::Unusable { retry_at, .. } => retry_at <= Instant::now(),
        };
        (is_due && !self.is_busy).then(|| {
            self.is_busy = true;
            let (api, location) = (self.api.clone(), self.location.clone());
            async move { Synced { result: location.read(&api).await, text: None } }
        })
    }

    /// A write, unless the state cannot be used or holds this text already.
    pub(crate) fn write(&mut self, text: String) -> Option<impl Future<Output = Synced> + use<>> {
        let Standing::Known(known) = &self.standing else { return None };
        known.text.as_ref().is_none_or(|stored| stored.as_ref() != Ok(&text)).then(|| {
            self.is_busy = true;
            let (api, location, known) = (self.api.clone(), self.location.clone(), known.clone());
            async move { Synced { result: location.write(&api, known, &text).await, text: Some(text) } }
        })
    }

    /// Returns what another process has stored, if that is what was found.
    pub(crate) fn finish(&mut self, Synced { result, text }: Synced) -> Result<Option<Stored>, StateError> {
        self.is_busy = false;
        let found = result.map_err(StateError::from).and_then(|document| {
            self.notice(&document);
            let is_known = document.text.is_none() || document.text == self.last_text || document.text == text.map(Ok);
            let stored = (!is_known).then(|| document.stored()).transpose()?;
            self.last_text.clone_from(&document.text);
            self.standing = Standing::Known(document);
            Ok(stored)
        });
        found.inspect_err(|error| self.give_up(error.clone()))
    }

    pub(crate) fn give_up(&mut self, error: StateError) {
        let is_denied = matches!(&error, StateError::Api(error) if error.is_denial());
        self.standing =
            Standing::Unusable { error, retry_at: Instant::now() + if is_denied { RETRY_DENIED } else { RETRY } };
    }
}
