// Runs the npm package oidc-provider on loopback, with one client: openid_provider.mjs REDIRECT_URL [CERTIFICATE KEY].
//
// GPULEDGER_OIDC_PROVIDER names the folder that has its node_modules. Its own pages take any password. It sends the
// groups only from its userinfo endpoint, and signs with RS256.

import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";

const GROUPS = {
  "team-lead": ["staff", "gpu-speech", "gpu-vision"],
  finance: ["finance"],
  guest: ["staff", "gpu-nobody"],
};

const [redirectUrl, certificate, key] = process.argv.slice(2);
const library = `${process.env.GPULEDGER_OIDC_PROVIDER}/node_modules/oidc-provider/lib/index.js`;
const { default: Provider } = await import(library);

const server = certificate
  ? https.createServer({ cert: readFileSync(certificate), key: readFileSync(key) })
  : http.createServer();
await new Promise((resolve) => server.listen(Number(process.env.PORT ?? 0), "127.0.0.1", resolve));
const issuer = `${certificate ? "https" : "http"}://127.0.0.1:${server.address().port}`;

const provider = new Provider(issuer, {
  clients: [{ client_id: "gpuledger", client_secret: "a secret: 100% +/=", redirect_uris: [redirectUrl] }],
  claims: { openid: ["sub"], profile: ["name"], email: ["email"], groups: ["groups"] },
  pkce: { required: () => true },
  findAccount: (_context, login) => ({
    accountId: login,
    claims: () => ({ sub: login, email: `${login}@example.org`, groups: GROUPS[login] }),
  }),
});
// Its pages would load a font from the internet.
provider.use(async (context, next) => {
  await next();
  context.set("content-security-policy", "style-src 'unsafe-inline'");
});
server.on("request", provider.callback());
console.error(`listening on ${issuer}`);
