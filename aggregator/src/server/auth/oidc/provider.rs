//! The calls to the provider: discovery, the exchange of a code, its keys, and userinfo. All of them block.

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gpuledger_model::config::Oidc;
use gpuledger_service::errors::with_causes;
use gpuledger_service::threads::lock;
use openidconnect::core::{
    CoreAuthPrompt, CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreErrorResponseType, CoreGenderClaim,
    CoreJsonWebKeySet, CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm, CoreProviderMetadata,
    CoreTokenResponse,
};
use openidconnect::{
    AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet, EndpointSet,
    IdToken, IdTokenClaims, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl,
    RequestTokenError, Scope, TokenResponse, UserInfoClaims, UserInfoError,
};
use serde_json::{Value, json};

use super::claims::{OtherClaims, find_groups};
use super::http::HttpClient;
use super::{Attempt, CALLBACK_PATH, Identity, SignInError};
use crate::alert::read_secret;

/// How long the provider's description of itself is used before it is fetched again.
const DISCOVERY_LIFETIME: Duration = Duration::from_secs(300);

type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;
type FullIdToken = IdToken<OtherClaims, CoreGenderClaim, CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm>;
type FullIdTokenClaims = IdTokenClaims<OtherClaims, CoreGenderClaim>;

/// What discovery has found, and the HTTP client that it was found with.
struct Discovery {
    http: HttpClient,
    metadata: CoreProviderMetadata,
    fetched: Instant,
}

/// The provider that the configuration names.
#[derive(Default)]
pub(super) struct Provider {
    last_discovery: Mutex<Option<Arc<Discovery>>>,
}

/// Returns a function that blames an error on `step`.
fn unavailable<E: Error + 'static>(step: &'static str) -> impl Fn(E) -> SignInError {
    move |error| SignInError::Unavailable(format!("{step}: {}", with_causes(&error)))
}

impl Provider {
    fn discover(&self, settings: &Oidc) -> Result<Arc<Discovery>, SignInError> {
        let is_current = |discovery: &Arc<Discovery>| {
            let used = &discovery.http.settings;
            discovery.fetched.elapsed() < DISCOVERY_LIFETIME
                && used.issuer == settings.issuer
                && used.ca_file == settings.ca_file
        };
        if let Some(discovery) = lock(&self.last_discovery).clone().filter(is_current) {
            return Ok(discovery);
        }

        let http = HttpClient::new(settings).map_err(SignInError::Unavailable)?;
        let issuer = IssuerUrl::new(settings.issuer.clone()).map_err(unavailable("oidc.issuer"))?;
        let metadata = CoreProviderMetadata::discover(&issuer, &http).map_err(unavailable("discovery"))?;
        http.check_endpoint(metadata.authorization_endpoint().url().as_str()).map_err(unavailable("discovery"))?;

        let discovery = Arc::new(Discovery { http, metadata, fetched: Instant::now() });
        *lock(&self.last_discovery) = Some(discovery.clone());
        Ok(discovery)
    }

    pub fn authorization_url(
        &self,
        settings: &Oidc,
        attempt: &Attempt,
        state: String,
        asks_again: bool,
    ) -> Result<String, SignInError> {
        // The secret is not needed yet, but a person should not type a password for a sign-in that cannot succeed.
        let secret = client_secret(settings)?;
        let client = client(settings, secret, self.discover(settings)?.metadata.clone())?;

        let nonce = Nonce::new(attempt.nonce.clone());
        let verifier = PkceCodeVerifier::new(attempt.pkce_verifier.clone());
        let mut request = client
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, move || CsrfToken::new(state), move || nonce)
            .add_scopes(settings.scopes.iter().cloned().map(Scope::new))
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&verifier));
        if asks_again {
            request = request.add_prompt(CoreAuthPrompt::Login);
        }
        let (url, _, _) = request.url();
        Ok(url.into())
    }

    pub fn identity(&self, settings: &Oidc, attempt: &Attempt, code: &str) -> Result<Identity, SignInError> {
        let discovery = self.discover(settings)?;
        let Discovery { http, metadata, .. } = &*discovery;
        let secret = client_secret(settings)?;
        let tokens = exchange(&client(settings, secret.clone(), metadata.clone())?, http, attempt, code)?;

        // Only a valid code gets this far, so the keys can be fetched each time. A new key then works at once, and one
        // that was withdrawn stops working at once.
        let keys = CoreJsonWebKeySet::fetch(metadata.jwks_uri(), http).map_err(unavailable("the provider's keys"))?;
        let client = client(settings, secret, metadata.clone().set_jwks(keys))?;
        let claims = verified_claims(&client, &tokens, attempt)?;

        let mut sources = vec![json!(claims)];
        if find_groups(&sources[0], &settings.groups_claim).is_none() && metadata.userinfo_endpoint().is_some() {
            sources.push(user_info(&client, http, &tokens, &claims)?);
        }
        Identity::new(claims.subject(), &sources, &settings.groups_claim).map_err(SignInError::Unavailable)
    }
}

fn client_secret(settings: &Oidc) -> Result<Option<ClientSecret>, SignInError> {
    let secret = settings.client_secret.as_ref().map(read_secret).transpose();
    Ok(secret.map_err(SignInError::Unavailable)?.map(ClientSecret::new))
}

fn client(
    settings: &Oidc,
    secret: Option<ClientSecret>,
    metadata: CoreProviderMetadata,
) -> Result<Client, SignInError> {
    // Basic authentication is the default of OpenID Connect Discovery, for a provider that lists no methods.
    let methods = metadata.token_endpoint_auth_methods_supported();
    let takes_basic = methods.is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
    let auth_type = if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody };

    let callback = RedirectUrl::new(format!("{}{CALLBACK_PATH}", settings.public_url));
    let client = CoreClient::from_provider_metadata(metadata, ClientId::new(settings.client_id.clone()), secret);
    Ok(client.set_auth_type(auth_type).set_redirect_uri(callback.map_err(unavailable("oidc.public_url"))?))
}

fn exchange(
    client: &Client,
    http: &HttpClient,
    attempt: &Attempt,
    code: &str,
) -> Result<CoreTokenResponse, SignInError> {
    let request = client.exchange_code(AuthorizationCode::new(code.to_owned())).map_err(unavailable("discovery"))?;
    let response = request.set_pkce_verifier(PkceCodeVerifier::new(attempt.pkce_verifier.clone())).request(http);
    response.map_err(|error| match error {
        // The description is left out, because some providers quote the code in it.
        RequestTokenError::ServerResponse(refusal) => match refusal.error() {
            CoreErrorResponseType::InvalidGrant => {
                SignInError::Refused("the provider does not accept the code, which may be used or too old".to_owned())
            }
            other => SignInError::Unavailable(format!(
                "the token endpoint answered `{other}`; check oidc.client_id and the client's secret"
            )),
        },
        other => unavailable("the token endpoint")(other),
    })
}

/// Checks the ID token's signature, issuer, audience, expiry and nonce.
fn verified_claims(
    client: &Client,
    tokens: &CoreTokenResponse,
    attempt: &Attempt,
) -> Result<FullIdTokenClaims, SignInError> {
    let refused = |cause: &str| SignInError::Refused(format!("the ID token is not valid: {cause}"));
    let id_token = tokens.id_token().ok_or_else(|| refused("the provider sent none"))?;
    // The core client drops the claims that it does not know, so the same text is parsed again.
    let id_token: FullIdToken = id_token.to_string().parse().map_err(unavailable("the ID token"))?;

    let verifier = client.id_token_verifier().set_other_audience_verifier_fn(|_| true);
    let claims = id_token.into_claims(&verifier, &Nonce::new(attempt.nonce.clone()));
    let claims = claims.map_err(|error| refused(&with_causes(&error)))?;

    // The library does not look at `azp`. A token for several audiences must name this client there.
    match claims.authorized_party() {
        Some(party) if party == client.client_id() => Ok(claims),
        None if claims.audiences().len() == 1 => Ok(claims),
        _ => Err(refused("its `azp` does not name this client")),
    }
}

fn user_info(
    client: &Client,
    http: &HttpClient,
    tokens: &CoreTokenResponse,
    claims: &FullIdTokenClaims,
) -> Result<Value, SignInError> {
    // The library would panic on a token that no header can carry.
    if !tokens.access_token().secret().bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(SignInError::Unavailable("the access token is not one word of ASCII".to_owned()));
    }
    let request = client.user_info(tokens.access_token().clone(), Some(claims.subject().clone()));
    let response: Result<UserInfoClaims<OtherClaims, CoreGenderClaim>, _> =
        request.map_err(unavailable("discovery"))?.request(http);
    match response {
        Ok(claims) => Ok(json!(claims)),
        Err(UserInfoError::ClaimsVerification(error)) => {
            Err(SignInError::Refused(format!("userinfo is not valid: {}", with_causes(&error))))
        }
        Err(UserInfoError::Response(status, _, cause)) => {
            Err(SignInError::Unavailable(format!("userinfo answered {status}: {cause}")))
        }
        Err(other) => Err(unavailable("userinfo")(other)),
    }
}
