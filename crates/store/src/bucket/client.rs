//! The requests to one bucket, by whole keys.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use object_store::client::HttpErrorKind;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::multipart::MultipartStore;
use object_store::path::Path as Key;
use object_store::{Error, GetOptions, MultipartId, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};

use super::errors::{describe, transport_fault};
use super::settings::{self, Variables};
use super::unfinished::UploadLister;
use crate::url::Url;
use crate::{Entry, PerProcess, changed, failure, lock};

/// After this long a new client is made, so that keys which were replaced in a file are read again.
const CLIENT_LIFE: Duration = Duration::from_secs(10 * 60);
/// Starts the version of an object whose server gives no ETag.
const BY_TIME: char = '@';

pub(super) trait Backend: ObjectStore + MultipartStore + PaginatedListStore {}

impl<T: ObjectStore + MultipartStore + PaginatedListStore> Backend for T {}

/// It has no `Debug`, since it holds credentials.
pub(super) struct Client {
    pub store: Box<dyn Backend>,
    pub retry: RetryConfig,
    /// `None` for Azure, which has no uploads to list or abort: it drops unused blocks itself.
    pub uploads: Option<UploadLister>,
}

struct Cached {
    root: String,
    variables: Variables,
    made: Instant,
    client: Arc<Client>,
}

pub(super) fn entry(meta: ObjectMeta) -> Entry {
    let version = match meta.e_tag {
        Some(tag) => tag.trim_matches('"').to_owned(),
        None => format!("{BY_TIME}{}", meta.last_modified.timestamp()),
    };
    Entry { key: meta.location.into(), size: meta.size, version }
}

fn if_found<T>(outcome: object_store::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(Error::NotFound { .. }) => Ok(None),
        outcome => outcome.map(Some).map_err(describe),
    }
}

impl Client {
    /// All who use a bucket share its connections and tokens.
    pub fn of(url: Url, given: &[(&str, String)]) -> io::Result<Arc<Self>> {
        static CACHE: PerProcess<Mutex<Vec<Cached>>> = PerProcess::new();
        let (root, variables) = (url.root(), Variables::read().with(given));
        let mut cache = lock(CACHE.get());
        cache.retain(|own| own.made.elapsed() < CLIENT_LIFE);
        if let Some(own) = cache.iter().find(|own| own.root == root && own.variables == variables) {
            return Ok(own.client.clone());
        }
        let connected = settings::connect(url.scheme, url.bucket, &variables);
        let client = Arc::new(connected.map_err(|error| failure(error.kind(), &error.to_string()))?);
        cache.push(Cached { root, variables, made: Instant::now(), client: client.clone() });
        Ok(client)
    }

    /// The library retries statuses and connections, but not every request whose reply is lost or cut short. All of
    /// ours are safe to repeat.
    pub async fn retried<T, F>(&self, request: impl Fn() -> F) -> object_store::Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let (started, mut retries) = (Instant::now(), 0);
        loop {
            let outcome = request().await;
            let fault = outcome.as_ref().err().and_then(transport_fault);
            if matches!(fault, None | Some(HttpErrorKind::Connect))
                || !back_off(&self.retry, started, &mut retries).await
            {
                return outcome;
            }
        }
    }

    pub async fn list(&self, prefix: &str) -> io::Result<Vec<Entry>> {
        let (mut entries, mut page_token) = (Vec::new(), None);
        let prefix = Some(prefix).filter(|prefix| !prefix.is_empty());
        loop {
            let options = PaginatedListOptions { page_token, ..PaginatedListOptions::default() };
            let page = self.retried(|| self.store.list_paginated(prefix, options.clone())).await.map_err(describe)?;
            entries.extend(page.result.objects.into_iter().map(entry));
            page_token = page.page_token.filter(|token| !token.is_empty());
            if page_token.is_none() {
                return Ok(entries);
            }
            if page_token == options.page_token {
                return Err(failure(ErrorKind::Other, "the server gives the same page of the listing again"));
            }
        }
    }

    pub async fn stat(&self, key: &Key) -> io::Result<Option<Entry>> {
        Ok(if_found(self.retried(|| self.store.head(key)).await)?.map(entry))
    }

    pub async fn get(&self, key: &Key) -> io::Result<Option<Bytes>> {
        if_found(self.retried(|| async { self.store.get(key).await?.bytes().await }).await)
    }

    pub async fn read(&self, key: &Key, wanted: &Entry, range: Range<u64>) -> io::Result<Bytes> {
        let if_match = (!wanted.version.starts_with(BY_TIME)).then(|| format!("\"{}\"", wanted.version));
        let options = GetOptions { if_match, range: Some(range.clone().into()), ..GetOptions::default() };
        let request = || async {
            let reply = self.store.get_opts(key, options.clone()).await?;
            Ok((entry(reply.meta.clone()), reply.bytes().await?))
        };
        let is_wanted = |found: &Entry| (found.size, &found.version) == (wanted.size, &wanted.version);
        match self.retried(request).await {
            // Not every server heeds the condition.
            Ok((found, _)) if !is_wanted(&found) => Err(changed()),
            Ok((_, bytes)) if bytes.len() as u64 == range.end - range.start => Ok(bytes),
            Ok(_) => Err(failure(ErrorKind::Other, "the server sent more or fewer bytes than were asked for")),
            Err(Error::Precondition { .. } | Error::NotFound { .. }) => Err(changed()),
            // The range may be past its new end, or it may have changed in the middle of a reply.
            Err(error) if transport_fault(&error).is_none() => match self.stat(key).await {
                Ok(found) if !found.as_ref().is_some_and(is_wanted) => Err(changed()),
                _ => Err(describe(error)),
            },
            Err(error) => Err(describe(error)),
        }
    }

    pub async fn put(&self, key: &Key, content: Bytes) -> io::Result<()> {
        self.retried(|| self.store.put(key, content.clone().into())).await.map(drop).map_err(describe)
    }

    pub async fn put_new(&self, key: &Key, content: Bytes) -> io::Result<bool> {
        let (started, mut retries) = (Instant::now(), 0);
        loop {
            match self.retried(|| self.store.put_opts(key, content.clone().into(), PutMode::Create.into())).await {
                Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => {}
                outcome => return outcome.map(|_| true).map_err(describe),
            }
            match self.stat(key).await? {
                Some(found) if found.size != content.len() as u64 => return Ok(false),
                Some(_) => return Ok(self.get(key).await? == Some(content)),
                // S3 also refuses while another write of the key is under way, and that one may fail.
                None if back_off(&self.retry, started, &mut retries).await => {}
                None => return Err(failure(ErrorKind::Other, "other writers keep the name busy")),
            }
        }
    }

    pub async fn delete(self: Arc<Self>, keys: Vec<Key>) -> io::Result<()> {
        const AT_ONCE: usize = 16;
        let delete = move |key: Key| {
            let client = self.clone();
            async move { if_found(client.retried(|| client.store.delete(&key)).await) }
        };
        let mut outcomes = stream::iter(keys).map(delete).buffer_unordered(AT_ONCE);
        while let Some(outcome) = outcomes.next().await {
            outcome?;
        }
        Ok(())
    }

    pub async fn abort(&self, key: &Key, id: &MultipartId) -> io::Result<()> {
        if_found(self.retried(|| self.store.abort_multipart(key, id)).await).map(drop)
    }
}

/// Waits before one more attempt, or says that there have been enough.
pub(super) async fn back_off(retry: &RetryConfig, started: Instant, retries: &mut usize) -> bool {
    if *retries >= retry.max_retries || started.elapsed() > retry.retry_timeout {
        return false;
    }
    let longest = (retry.backoff.init_backoff * (1 << (*retries).min(16))).min(retry.backoff.max_backoff);
    tokio::time::sleep(longest.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    *retries += 1;
    true
}
