//! A session with a REST catalog: its configuration, its token, and the retries of requests.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use protolane_store::PerProcess;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::HeaderValue;
use ureq::http::header::AUTHORIZATION;

use crate::auth::Token;
use crate::http::{Answer, Http, Outage, Request, ShouldStop, failure};
use crate::settings::Settings;
use crate::{IcebergError, Properties, Result, lock, usage};

/// After this long the configuration is asked for again.
const SESSION_LIFE: Duration = Duration::from_secs(60 * 60);
/// All but the unreserved characters of RFC 3986.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(crate) fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

pub(crate) struct Catalog {
    pub settings: Settings,
    http: Http,
    token: Mutex<Option<Token>>,
}

/// A request to a catalog.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub url: &'a str,
    /// What to post. Without it the request is a `GET`.
    pub body: Option<&'a Value>,
    /// A token that the catalog gave for one table.
    pub token: Option<&'a str>,
}

impl<'a> Call<'a> {
    pub fn get(url: &'a str) -> Self {
        Self { url, body: None, token: None }
    }

    pub fn post(url: &'a str, body: &'a Value) -> Self {
        Self { url, body: Some(body), token: None }
    }
}

#[derive(Deserialize)]
struct Config {
    defaults: Option<Properties>,
    overrides: Option<Properties>,
}

struct Session {
    given: Settings,
    started: Instant,
    catalog: Arc<Catalog>,
}

impl Catalog {
    /// All who give the same settings share connections and a token, so that a stream does not log in for each commit.
    pub fn connect(given: Settings, stop: ShouldStop) -> Result<Arc<Self>> {
        static SESSIONS: PerProcess<Mutex<Vec<Session>>> = PerProcess::new();
        {
            let mut sessions = lock(SESSIONS.get());
            sessions.retain(|own| own.started.elapsed() < SESSION_LIFE);
            if let Some(session) = sessions.iter().find(|own| own.given == given) {
                return Ok(session.catalog.clone());
            }
        }
        let catalog = Arc::new(Self::configure(given.clone(), stop)?);
        lock(SESSIONS.get()).push(Session { given, started: Instant::now(), catalog: catalog.clone() });
        Ok(catalog)
    }

    fn configure(settings: Settings, stop: ShouldStop) -> Result<Self> {
        let mut url = format!("{}/v1/config", settings.url);
        if let Some(warehouse) = settings.get("warehouse") {
            url += &format!("?warehouse={}", escaped(warehouse));
        }
        let token = Mutex::new(settings.get("token").map(Token::given));
        let mut catalog = Self { http: Http::new(&settings)?, settings, token };
        let answer = catalog.call(Call::get(&url), stop)?;
        if matches!(answer.status, 400 | 404) {
            let advice = "Check `.catalog()`, which ends before `/v1`, and `.catalog_option(warehouse=NAME)`.";
            let cause = format!("{}. {advice}", answer.refusal(&catalog.secrets()));
            return Err(IcebergError::Failed(failure(&url, &cause)));
        }
        let Config { defaults, overrides } = catalog.parse(&url, &answer)?;
        catalog.settings = catalog.settings.configured(defaults.unwrap_or_default(), overrides.unwrap_or_default())?;
        if let Some(token) = catalog.settings.get("token") {
            lock(&catalog.token).get_or_insert(Token::given(token));
        }
        Ok(catalog)
    }

    /// The URL of all namespaces.
    pub fn namespaces_url(&self) -> String {
        match self.settings.get("prefix") {
            // It may have several parts, and escapes.
            Some(prefix) => format!("{}/v1/{}/namespaces", self.settings.url, respelled(prefix.trim_matches('/'))),
            None => format!("{}/v1/namespaces", self.settings.url),
        }
    }

    pub fn namespace_url(&self, levels: &[String]) -> String {
        let separator = respelled(self.settings.get("namespace-separator").unwrap_or("%1F"));
        let levels: Vec<String> = levels.iter().map(|level| escaped(level)).collect();
        format!("{}/{}", self.namespaces_url(), levels.join(&separator))
    }

    /// For a request that is safe to repeat.
    pub fn call(&self, call: Call, stop: ShouldStop) -> Result<Answer> {
        let mut failures = 0;
        loop {
            match self.call_once(call, stop)? {
                Ok(answer) => return Ok(answer),
                Err(outage) => {
                    failures += 1;
                    outage.wait(failures, self.settings.retries, stop)?;
                }
            }
        }
    }

    /// Repeats the request only if its token was refused, and another can be had.
    pub fn call_once(&self, call: Call, stop: ShouldStop) -> Result<std::result::Result<Answer, Outage>> {
        let (credential, mut was_refused) = (self.settings.get("credential"), false);
        loop {
            let mut token = lock(&self.token).clone();
            if let Some(credential) = credential
                && (was_refused || token.as_ref().is_none_or(Token::is_stale))
            {
                match Token::fetch(&self.http, &self.settings, credential, stop)? {
                    Ok(fresh) => token = Some(fresh),
                    Err(outage) => return Ok(Err(outage)),
                }
                lock(&self.token).clone_from(&token);
            }
            let token = call.token.filter(|_| !was_refused).or(token.as_ref().map(|token| token.text.as_str()));
            let mut secrets = self.secrets();
            secrets.extend(token.map(str::to_owned));
            match self.http.send(self.request(call, token)?, &secrets, stop)? {
                Ok(Answer { status: 401 | 419, .. }) if credential.is_some() && !was_refused => was_refused = true,
                // The catalog has answered at this address before, and a table must not be taken for dropped.
                Ok(answer) if answer.is_404_of_a_proxy() && call.url.starts_with(&self.namespaces_url()) => {
                    let cause = failure(call.url, "HTTP 404, from something that is not the catalog");
                    return Ok(Err(Outage { cause, retry_after: None }));
                }
                outcome => return Ok(outcome),
            }
        }
    }

    fn request(&self, call: Call, token: Option<&str>) -> Result<Request> {
        let mut headers = self.settings.headers.clone();
        if let Some(token) = token {
            let Ok(mut value) = HeaderValue::from_str(&format!("Bearer {token}")) else {
                return usage("the catalog's token has a character that no HTTP header may have");
            };
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let body = call.body.map(|body| ("application/json", body.to_string()));
        Ok(Request { url: call.url.into(), headers, body })
    }

    fn secrets(&self) -> Vec<String> {
        let mut secrets = self.settings.secrets();
        secrets.extend(lock(&self.token).as_ref().map(|token| token.text.clone()));
        secrets
    }

    /// The body of an answer, or the error that its status stands for.
    pub fn parse<T: DeserializeOwned>(&self, url: &str, answer: &Answer) -> Result<T> {
        if answer.status != 200 {
            return Err(self.refused(Call::get(url), answer));
        }
        serde_json::from_slice(&answer.body).map_err(|error| {
            // The parser quotes values, which may be credentials, unless one is missing.
            let text = error.to_string();
            let cause = if text.starts_with("missing field") { text } else { format!("at column {}", error.column()) };
            IcebergError::Failed(failure(url, &format!("this is not an Iceberg catalog's answer ({cause})")))
        })
    }

    pub fn refused(&self, call: Call, answer: &Answer) -> IcebergError {
        let advice = match answer.status {
            401 | 419 => ". Give `.catalog_option(credential=ID:SECRET)` or `.catalog_option(token=TOKEN)`.",
            300..=399 => ". Redirects are not followed; give the final URL.",
            _ => "",
        };
        let mut secrets = self.secrets();
        secrets.extend(call.token.map(str::to_owned));
        IcebergError::Failed(failure(call.url, &format!("{}{advice}", answer.refusal(&secrets))))
    }
}

/// Escapes what a path may not have. Text that is escaped already stays as it is.
fn respelled(path: &str) -> String {
    const UNSAFE: &AsciiSet = &ESCAPED.remove(b'%').remove(b'/').remove(b':').remove(b'@').remove(b'=');
    utf8_percent_encode(path, UNSAFE).to_string()
}
