/* Tells systemd how a service of Type=notify is doing. Elsewhere it does nothing. */
#pragma once

/* `state` is as in sd_notify(3), such as "READY=1". */
void systemd_notify(const char *state);
