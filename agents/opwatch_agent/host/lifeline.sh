# Runs the command in $1, and kills its process group when standard input closes. The agent holds
# the other end of that pipe, so even a SIGKILL of the agent leaves no build or bench running.
exec 3<&0 </dev/null
# The subshell orphans the reader, so that the command does not see it as a child to wait for.
( { read -r _ <&3; kill -s KILL 0; } & )
exec /bin/sh -c "$1" 3<&-
