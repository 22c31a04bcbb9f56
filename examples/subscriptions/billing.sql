-- Sample rows of the billing system's own table, which Duebook only reads.
CREATE TABLE subscriptions (id TEXT PRIMARY KEY, price_cents INTEGER NOT NULL, auto_renews BOOLEAN NOT NULL);
INSERT INTO subscriptions VALUES ('sub_1', 12000, TRUE), ('sub_2', 3450, TRUE), ('sub_3', 12000, FALSE);
