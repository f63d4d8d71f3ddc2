//! A stand-in OpenID provider, written from OpenID Connect Core 1.0 (sections 2, 3.1 and 5.3), OpenID Connect Discovery
//! 1.0, and RFCs 6749, 7515, 7518 and 7636. It signs in whoever its [`Behaviour`] says, without asking.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{SystemTime, UNIX_EPOCH};

use axum::body::Bytes;
use axum::http::Request;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use ring::{digest, hmac};
use serde_json::{Value, json};

use crate::loopback::{Loopback, fields, response};

pub const CLIENT_ID: &str = "ledger-client";
pub const CLIENT_SECRET: &str = "the-clients-own-secret";
pub const ACCESS_TOKEN: &str = "the-access-token";

/// How an ID token is signed.
#[derive(Clone, Copy, Debug, Default)]
pub enum Signature {
    #[default]
    Valid,
    /// By a key that is not published, under the id of the one that is.
    OtherKey,
    /// Not at all, with `alg: none`.
    Absent,
    /// By HS256, with the public key as the secret.
    PublicKeyAsSecret,
}

/// What a test changes about the provider. The JSON objects are laid over correct ones, and a null removes a member.
#[derive(Default)]
pub struct Behaviour {
    pub metadata: Value,
    pub id_token: Value,
    pub user_info: Value,
    pub signature: Signature,
    /// A path, and the status and the body with which it answers instead of working.
    pub broken: Option<(&'static str, u16, String)>,
}

pub struct State {
    pub behaviour: Behaviour,
    /// The path of each request so far.
    pub requests: Vec<String>,
    /// Each code and ID token that was given out.
    pub issued: Vec<String>,
    issuer: String,
    key: EcdsaKeyPair,
    /// The parameters of the authentication request behind each code that has not been used.
    codes: HashMap<String, HashMap<String, String>>,
}

pub struct Provider {
    pub issuer: String,
    state: Arc<Mutex<State>>,
    _server: Loopback,
}

impl Provider {
    pub fn start() -> Provider {
        let state = Arc::new(Mutex::new(State {
            behaviour: Behaviour::default(),
            requests: Vec::new(),
            issued: Vec::new(),
            issuer: String::new(),
            key: new_key(),
            codes: HashMap::new(),
        }));
        let shared = state.clone();
        let server = Loopback::start(move |request| shared.lock().unwrap().answer(&request));
        state.lock().unwrap().issuer = server.url.clone();
        Provider { issuer: server.url.clone(), state, _server: server }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn behave(&self, behaviour: Behaviour) {
        self.state().behaviour = behaviour;
    }

    /// Replaces the signing key, and withdraws the old one.
    pub fn rotate_key(&self) {
        self.state().key = new_key();
    }
}

fn new_key() -> EcdsaKeyPair {
    let random = SystemRandom::new();
    let document = EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &random).unwrap();
    EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, document.as_ref(), &random).unwrap()
}

fn base64url(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

fn overlaid(mut object: Value, changes: &Value) -> Value {
    let members = object.as_object_mut().unwrap();
    members.extend(changes.as_object().cloned().unwrap_or_default());
    members.retain(|_, value| !value.is_null());
    object
}

fn json_response(status: u16, body: Value) -> Response {
    response(status, &[("content-type", "application/json")], body.to_string())
}

impl State {
    fn answer(&mut self, request: &Request<Bytes>) -> Response {
        let path = request.uri().path();
        self.requests.push(path.to_owned());
        if let Some((_, status, body)) = self.behaviour.broken.clone().filter(|(broken, _, _)| *broken == path) {
            let elsewhere = format!("{}/elsewhere", self.issuer);
            return response(status, &[("content-type", "application/json"), ("location", &elsewhere)], body);
        }

        let authorization = request.headers().get("authorization").map_or("", |header| header.to_str().unwrap());
        match (request.method().as_str(), path) {
            ("GET", "/.well-known/openid-configuration") => json_response(200, self.metadata()),
            ("GET", "/keys") => json_response(200, json!({"keys": [self.public_key()]})),
            ("GET", "/authorize") => self.authorize(fields(request.uri().query().unwrap().as_bytes())),
            ("POST", "/token") => self.token(authorization, &fields(request.body())),
            ("GET", "/userinfo") if authorization == format!("Bearer {ACCESS_TOKEN}") => {
                json_response(200, overlaid(json!({"sub": "u-1"}), &self.behaviour.user_info))
            }
            _ => response(404, &[], ""),
        }
    }

    fn metadata(&self) -> Value {
        let issuer = &self.issuer;
        let metadata = json!({
            "issuer": issuer,
            "authorization_endpoint": format!("{issuer}/authorize"),
            "token_endpoint": format!("{issuer}/token"),
            "userinfo_endpoint": format!("{issuer}/userinfo"),
            "jwks_uri": format!("{issuer}/keys"),
            "response_types_supported": ["code"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["RS256", "ES256", "HS256", "none"],
        });
        overlaid(metadata, &self.behaviour.metadata)
    }

    fn public_key(&self) -> Value {
        let (x, y) = self.key.public_key().as_ref()[1..].split_at(32);
        json!({"kty": "EC", "crv": "P-256", "use": "sig", "kid": base64url(&x[..6]), "x": base64url(x), "y": base64url(y)})
    }

    fn authorize(&mut self, request: HashMap<String, String>) -> Response {
        let required = ["response_type", "client_id", "code_challenge_method"].map(|name| request[name].as_str());
        assert_eq!(required, ["code", CLIENT_ID, "S256"]);
        assert!(request["scope"].split(' ').any(|scope| scope == "openid"));

        let code = uuid::Uuid::new_v4().to_string();
        let answer = [("code", &code), ("state", &request["state"])];
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(answer).finish();
        let location = format!("{}?{query}", request["redirect_uri"]);
        self.issued.push(code.clone());
        self.codes.insert(code, request);
        response(302, &[("location", &location)], "")
    }

    fn token(&mut self, authorization: &str, form: &HashMap<String, String>) -> Response {
        let field = |name: &str| form.get(name).map_or("", String::as_str);
        let is_client = match self.metadata()["token_endpoint_auth_methods_supported"][0].as_str() {
            Some("client_secret_post") => [field("client_id"), field("client_secret")] == [CLIENT_ID, CLIENT_SECRET],
            Some("none") => field("client_id") == CLIENT_ID && authorization.is_empty(),
            _ => authorization == format!("Basic {}", BASE64_STANDARD.encode(format!("{CLIENT_ID}:{CLIENT_SECRET}"))),
        };
        if !is_client {
            return json_response(401, json!({"error": "invalid_client"}));
        }

        let challenge = base64url(digest::digest(&digest::SHA256, field("code_verifier").as_bytes()));
        let request = self.codes.remove(field("code")).filter(|request| {
            field("grant_type") == "authorization_code"
                && request["redirect_uri"] == field("redirect_uri")
                && request["code_challenge"] == challenge
        });
        let Some(request) = request else {
            return json_response(400, json!({"error": "invalid_grant", "error_description": field("code")}));
        };

        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        let claims = json!({
            "iss": self.issuer, "sub": "u-1", "aud": CLIENT_ID, "iat": now, "exp": now + 600, "nonce": request["nonce"],
            "email": "lead@example.org",
        });
        let id_token = self.sign(&overlaid(claims, &self.behaviour.id_token));
        self.issued.push(id_token.clone());
        json_response(200, json!({"access_token": ACCESS_TOKEN, "token_type": "Bearer", "id_token": id_token}))
    }

    fn sign(&self, claims: &Value) -> String {
        let algorithm = match self.behaviour.signature {
            Signature::Valid | Signature::OtherKey => "ES256",
            Signature::Absent => "none",
            Signature::PublicKeyAsSecret => "HS256",
        };
        let header = json!({"alg": algorithm, "kid": self.public_key()["kid"]});
        let input = format!("{}.{}", base64url(header.to_string()), base64url(claims.to_string()));

        let sign_with = |key: &EcdsaKeyPair| base64url(key.sign(&SystemRandom::new(), input.as_bytes()).unwrap());
        let signature = match self.behaviour.signature {
            Signature::Valid => sign_with(&self.key),
            Signature::OtherKey => sign_with(&new_key()),
            Signature::Absent => String::new(),
            Signature::PublicKeyAsSecret => {
                let key = hmac::Key::new(hmac::HMAC_SHA256, self.key.public_key().as_ref());
                base64url(hmac::sign(&key, input.as_bytes()))
            }
        };
        format!("{input}.{signature}")
    }
}
