//! Follows objects on the API server: a list, then a watch, and after any failure a new list.

use std::fmt::Debug;
use std::path::Path;
use std::time::Duration;

use futures_util::TryStreamExt;
use gpuledger_service::backoff::Backoff;
use gpuledger_service::kubernetes::{Failure, connect, within};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, WatchEvent, WatchParams};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

use super::lookup::Lookup;
use crate::system::health::Health;

const PATIENCE: Duration = Duration::from_secs(30);
/// A watch is silent while nothing changes. Renewing it this often shows a dead connection up.
const WATCH_SECONDS: u32 = 60;
const FIRST_RETRY: Duration = Duration::from_millis(500);
const BACKOFF: Backoff = Backoff { first: FIRST_RETRY, max: Duration::from_secs(15), jitter: 0.5 };

pub(super) enum Change<T> {
    All(Vec<T>),
    Put(Box<T>),
    Removed(Box<T>),
    Failed,
}

impl<T> Change<T> {
    pub fn map<U>(self, convert: impl Fn(&T) -> U) -> Change<U> {
        match self {
            Change::All(all) => Change::All(all.iter().map(convert).collect()),
            Change::Put(one) => Change::Put(convert(&one).into()),
            Change::Removed(one) => Change::Removed(convert(&one).into()),
            Change::Failed => Change::Failed,
        }
    }
}

/// Some objects of one kind, across all namespaces.
pub(super) struct Subject {
    /// For [`Health`].
    pub source: &'static str,
    pub group: &'static str,
    pub versions: &'static [&'static str],
    pub kind: &'static str,
    pub fields: String,
}

impl Subject {
    /// Never returns.
    pub async fn follow<K>(&self, kubeconfig: Option<&Path>, health: &Health, tell: impl Fn(Change<K>))
    where
        K: Resource<DynamicType = ApiResource> + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let mut failures = 0u32;
        loop {
            let began = Instant::now();
            let Err(failure) = self.list_and_watch(kubeconfig, health, &tell).await;
            // 410 only says that the watch is too far behind to be resumed.
            if failure.status != Some(410) {
                health.failed(self.source, &failure.cause);
                tell(Change::Failed);
            }
            if began.elapsed() > 2 * PATIENCE {
                failures = 0;
            }
            sleep(BACKOFF.delay(failures)).await;
            failures = failures.saturating_add(1);
        }
    }

    async fn list_and_watch<K>(
        &self,
        kubeconfig: Option<&Path>,
        health: &Health,
        tell: &impl Fn(Change<K>),
    ) -> Result<std::convert::Infallible, Failure>
    where
        K: Resource<DynamicType = ApiResource> + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let (client, mut versions) = (connect(kubeconfig).await?, self.versions.iter().peekable());
        let (api, list) = loop {
            let kind = GroupVersionKind::gvk(self.group, versions.next().unwrap_or(&""), self.kind);
            let api: Api<K> = Api::all_with(client.clone(), &ApiResource::from_gvk(&kind));
            // From the server's cache: a consistent list of one node's pods reads all pods from etcd.
            match within(PATIENCE, api.list(&ListParams::default().fields(&self.fields).match_any())).await {
                Err(Failure { status: Some(404), .. }) if versions.peek().is_some() => {}
                list => break (api, list?),
            }
        };
        let mut version = list.metadata.resource_version.unwrap_or_default();
        tell(Change::All(list.items));

        let parameters = WatchParams::default().fields(&self.fields).timeout(WATCH_SECONDS);
        loop {
            let began = Instant::now();
            let mut events = Box::pin(within(PATIENCE, api.watch(&parameters, &version)).await?);
            // A refusal arrives as the first event, so a watch is sound only once it has lasted a moment.
            let mut next = timeout(FIRST_RETRY, events.try_next()).await.unwrap_or(Ok(None))?;
            let mut first = true;
            loop {
                match next {
                    Some(WatchEvent::Error(status)) => return Err(kube::Error::Api(status).into()),
                    Some(WatchEvent::Bookmark(mark)) => version = mark.metadata.resource_version,
                    Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                        version = object.resource_version().unwrap_or_default();
                        tell(Change::Put(object.into()));
                    }
                    Some(WatchEvent::Deleted(object)) => {
                        version = object.resource_version().unwrap_or_default();
                        tell(Change::Removed(object.into()));
                    }
                    None if first => {}
                    None => break,
                }
                if std::mem::take(&mut first) {
                    health.answered(self.source);
                }
                next = within(Duration::from_secs(WATCH_SECONDS.into()) + PATIENCE / 2, events.try_next()).await?;
            }
            tokio::time::sleep_until(began + FIRST_RETRY).await;
        }
    }
}

/// The object, less its metadata; null if there is no such object.
pub(super) async fn get(kubeconfig: Option<&Path>, lookup: &Lookup) -> Result<serde_json::Value, String> {
    let (client, (group, versions, kind, name)) = (connect(kubeconfig).await?, lookup.address());
    for version in versions {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let api: Api<DynamicObject> = Api::namespaced_with(client.clone(), &name.namespace, &kind);
        match within(PATIENCE, api.get(&name.name)).await {
            Err(Failure { status: Some(404), .. }) => {}
            answer => return answer.map(|object| object.data).map_err(|failure| failure.cause),
        }
    }
    Ok(serde_json::Value::Null)
}
