#!/bin/sh
# Replies with the request's body in capitals. Stderr goes to `dunlin logs`.
echo "${Http_Method:-} ${Http_Path:-}" >&2
exec tr '[:lower:]' '[:upper:]'
