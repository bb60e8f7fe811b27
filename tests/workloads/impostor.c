// Poses as a .NET runtime with the faults that a real one cannot be made to show. Usage: impostor MODE
//   http     answers in another protocol
//   drip     sends a well-formed header and then one byte every 100 ms, for ever
//   refuse   says who it is, and refuses every session
//   garbage  accepts every session, and streams bytes that are not NetTrace
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { EVENT_PIPE_COMMANDS = 2, SUCCESS = 0, FAILURE = 0xff };

static void send_header(int peer, int outcome, int payload_size) {
    int size = 20 + payload_size;
    unsigned char header[20] = "DOTNET_IPC_V1";
    memcpy(header + 14, (unsigned char[]){size & 0xff, size >> 8, 0xff, outcome}, 4);
    send(peer, header, sizeof header, 0);
}

static void serve(int peer, const char *mode) {
    static const char zeros[44];
    unsigned char request[4096];
    if (recv(peer, request, sizeof request, 0) < 20) return;
    if (!strcmp(mode, "http")) {
        dprintf(peer, "HTTP/1.1 400 Bad Request\r\n\r\n");
    } else if (!strcmp(mode, "drip")) {
        send_header(peer, SUCCESS, 60000);
        while (send(peer, zeros, 1, 0) == 1) usleep(100000);
    } else if (request[16] != EVENT_PIPE_COMMANDS) {
        send_header(peer, SUCCESS, sizeof zeros);  // No id, no cookie and five empty strings.
        send(peer, zeros, sizeof zeros, 0);
    } else if (!strcmp(mode, "refuse")) {
        send_header(peer, FAILURE, 4);
        send(peer, "\x05\x40\x00\x80", 4, 0);
    } else {
        send_header(peer, SUCCESS, 8);
        send(peer, zeros, 8, 0);
        dprintf(peer, "These are not the bytes of a trace, however long one reads them.");
    }
}

int main(int argc, char **argv) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/tmp/dotnet-diagnostic-%d-1-socket", getpid());
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (argc != 2 || bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 16)) return 2;
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_NAME, ".NET Finalizer");
    puts("ready");
    fflush(stdout);
    for (;;) {
        int peer = accept(listener, NULL, NULL);
        serve(peer, argv[1]);
        close(peer);
    }
}
