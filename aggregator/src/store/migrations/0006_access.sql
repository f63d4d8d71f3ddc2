-- Who may use the API, and what administrators have done.

-- A row is never deleted.
CREATE TABLE token (
    id VARCHAR NOT NULL,
    sha256 VARCHAR NOT NULL,            -- of the secret
    salt VARCHAR NOT NULL,
    role VARCHAR NOT NULL,
    tenant VARCHAR,
    node VARCHAR,
    cluster VARCHAR,
    name VARCHAR,
    created_ms BIGINT NOT NULL,
    expires_ms BIGINT,
    revoked_ms BIGINT
);

CREATE SEQUENCE next_audit_position;
CREATE TABLE audit (
    position BIGINT NOT NULL DEFAULT nextval('next_audit_position'),
    at_ms BIGINT NOT NULL,
    actor VARCHAR NOT NULL,
    action VARCHAR NOT NULL,
    detail VARCHAR NOT NULL,            -- the order, as JSON
    outcome VARCHAR                     -- null until the action has ended
);
