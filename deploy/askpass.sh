#!/bin/sh
# SSH_ASKPASS for deploy.ssh: report the prompt in $1, and end the ssh that asked. If this only
# failed, ssh would try an empty password, which counts towards locking the account.
[ "${SSH_ASKPASS_PROMPT:-}" != none ] || exit 0 # a notice, such as to touch a security key
printf 'ssh needs an answer to the prompt below, but a launcher has no terminal. Log in once by hand to accept a host key, and use ssh-agent or ControlMaster in place of a password.\n%s\n' "$1" >&2
kill "$PPID"
exit 1
