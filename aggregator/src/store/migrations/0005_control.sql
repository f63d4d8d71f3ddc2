-- Operators' orders to pause the control loop on the whole fleet. At most one has no end.
CREATE TABLE control_pause (
    since_ms BIGINT NOT NULL,
    until_ms BIGINT,
    reason VARCHAR NOT NULL
);
