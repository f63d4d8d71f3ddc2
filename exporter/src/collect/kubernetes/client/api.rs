//! Reads objects from the API server. A [`Watcher`] lists them and then watches for changes, and after any failure it
//! starts again with a new list.

use std::convert::Infallible;
use std::fmt::Debug;
use std::path::Path;
use std::time::Duration;

use futures_util::TryStreamExt;
use gpuledger_service::backoff::Backoff;
use gpuledger_service::kubernetes::{KubernetesError, connect, with_timeout};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, WatchEvent, WatchParams};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

use super::lookup::{Lookup, ObjectAddress};
use crate::system::health::Health;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// A watch is silent while nothing changes. Renewing it this often reveals a dead connection.
const WATCH_SECONDS: u32 = 60;
const MIN_RETRY_INTERVAL: Duration = Duration::from_millis(500);
const BACKOFF: Backoff = Backoff { first: MIN_RETRY_INTERVAL, max: Duration::from_secs(15), jitter: 0.5 };

/// What a [`Watcher`] has learnt about the objects that it follows.
pub enum Change<T> {
    /// A new list, which replaces all that was known before.
    All(Vec<T>),
    /// An object was added or modified.
    Put(Box<T>),
    Removed(Box<T>),
    /// The API server cannot be asked, so what is known may be out of date.
    Failed,
}

impl<T> Change<T> {
    pub fn map<U>(self, convert: impl Fn(&T) -> U) -> Change<U> {
        match self {
            Change::All(objects) => Change::All(objects.iter().map(convert).collect()),
            Change::Put(object) => Change::Put(convert(&object).into()),
            Change::Removed(object) => Change::Removed(convert(&object).into()),
            Change::Failed => Change::Failed,
        }
    }
}

/// Follows the objects of one kind that match a field selector, across all namespaces.
pub struct Watcher {
    /// The name under which [`Health`] reports this watch.
    pub source: &'static str,
    pub group: &'static str,
    /// The API versions to try, in order.
    pub versions: &'static [&'static str],
    pub kind: &'static str,
    pub field_selector: String,
}

impl Watcher {
    /// Calls `on_change` with every change, and retries after failures. It never returns.
    pub async fn follow<K>(&self, kubeconfig: Option<&Path>, health: &Health, on_change: impl Fn(Change<K>))
    where
        K: Resource<DynamicType = ApiResource> + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let mut failures = 0u32;
        loop {
            let began = Instant::now();
            let Err(failure) = self.list_and_watch(kubeconfig, health, &on_change).await;
            // 410 only says that the watch is too far behind to be resumed.
            if failure.status != Some(410) {
                health.failed(self.source, &failure.cause);
                on_change(Change::Failed);
            }

            // An attempt that lasted this long must have worked for a while, so the back-off starts again.
            if began.elapsed() > 2 * REQUEST_TIMEOUT {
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
        on_change: &impl Fn(Change<K>),
    ) -> Result<Infallible, KubernetesError>
    where
        K: Resource<DynamicType = ApiResource> + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let client = connect(kubeconfig).await?;
        // The list comes from the server's cache, since a consistent list of one node's pods reads all pods from etcd.
        let list_parameters = ListParams::default().fields(&self.field_selector).match_any();
        let mut api_versions = self.versions.iter().peekable();
        let (api, list) = loop {
            let kind = GroupVersionKind::gvk(self.group, api_versions.next().unwrap_or(&""), self.kind);
            let api: Api<K> = Api::all_with(client.clone(), &ApiResource::from_gvk(&kind));
            match with_timeout(REQUEST_TIMEOUT, api.list(&list_parameters)).await {
                Err(KubernetesError { status: Some(404), .. }) if api_versions.peek().is_some() => {}
                list => break (api, list?),
            }
        };
        let mut resource_version = list.metadata.resource_version.unwrap_or_default();
        on_change(Change::All(list.items));

        let watch_parameters = WatchParams::default().fields(&self.field_selector).timeout(WATCH_SECONDS);
        let event_timeout = Duration::from_secs(WATCH_SECONDS.into()) + REQUEST_TIMEOUT / 2;
        loop {
            let began = Instant::now();
            let mut events =
                Box::pin(with_timeout(REQUEST_TIMEOUT, api.watch(&watch_parameters, &resource_version)).await?);

            // A refusal arrives as the first event, so a watch counts as working only once it has lasted a moment.
            if let Some(event) = timeout(MIN_RETRY_INTERVAL, events.try_next()).await.unwrap_or(Ok(None))? {
                resource_version = forward_event(event, on_change)?;
            }
            health.answered(self.source);

            while let Some(event) = with_timeout(event_timeout, events.try_next()).await? {
                resource_version = forward_event(event, on_change)?;
            }
            tokio::time::sleep_until(began + MIN_RETRY_INTERVAL).await;
        }
    }
}

/// Passes on the change that an event brings, and returns the resource version from which the watch can be resumed.
fn forward_event<K: Resource>(event: WatchEvent<K>, on_change: &impl Fn(Change<K>)) -> Result<String, KubernetesError> {
    match event {
        WatchEvent::Error(status) => Err(kube::Error::Api(status).into()),
        WatchEvent::Bookmark(bookmark) => Ok(bookmark.metadata.resource_version),
        WatchEvent::Added(object) | WatchEvent::Modified(object) => {
            let resource_version = object.resource_version().unwrap_or_default();
            on_change(Change::Put(object.into()));
            Ok(resource_version)
        }
        WatchEvent::Deleted(object) => {
            let resource_version = object.resource_version().unwrap_or_default();
            on_change(Change::Removed(object.into()));
            Ok(resource_version)
        }
    }
}

/// Reads one object, without its metadata. Returns null if there is no such object.
pub async fn get(kubeconfig: Option<&Path>, lookup: &Lookup) -> Result<serde_json::Value, String> {
    let client = connect(kubeconfig).await?;
    let ObjectAddress { group, versions, kind, name } = lookup.address();
    for version in versions {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let api: Api<DynamicObject> = Api::namespaced_with(client.clone(), &name.namespace, &resource);
        match with_timeout(REQUEST_TIMEOUT, api.get(&name.name)).await {
            Err(KubernetesError { status: Some(404), .. }) => {}
            answer => return answer.map(|object| object.data).map_err(|failure| failure.cause),
        }
    }
    Ok(serde_json::Value::Null)
}
