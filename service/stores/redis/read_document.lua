#!lua flags=no-writes
-- Gives a document's stamp and, unless that is the reader's, its content.
local name, known_stamp = unpack(ARGV)
local stamp = redis.call('HGET', KEYS[1], 'stamp') or ''
return {stamp, stamp ~= known_stamp and redis.call('HGET', KEYS[1], name) or ''}
