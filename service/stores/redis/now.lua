#!lua flags=no-writes
-- It takes a key only so that a cluster knows which node to ask.
return redis.call('TIME')
