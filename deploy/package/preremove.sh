#!/bin/sh
# On an upgrade dpkg passes "upgrade" and rpm 1, and the node goes on running.
set -e
case $1 in remove | 0)
  if [ -d /run/systemd/system ]; then systemctl disable --now dunlin.service || true; fi
  ;;
esac
