// An iSCSI load generator that batches PDUs, so that the target is the bottleneck. libiscsi makes several
// system calls per command, and would measure itself. Data is not verified, and `write` destroys it.
#include <arpa/inet.h>
#include <endian.h>
#include <errno.h>
#include <getopt.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

static const char usage[] =
    "usage: iscsiblast [OPTION]... iscsi://IP:PORT/IQN/LUN|limit read|write|mixed BYTES DEPTH SECONDS\n"
    "  --offset BYTES, --span BYTES  the range of a 512-byte-sector disk to use (default: the first 128 "
    "MiB)\n"
    "  --sequential                  in order, not at random\n"
    "  --once                        in order, and stop at the end of the range\n"
    "  --warmup SECONDS              load the target for this long before measuring\n"
    "  --initiator IQN               the name to log in with\n"
    "  --sleep                       wait in the kernel, on any CPU; by default it spins on CPU 1\n"
    "`mixed` is 70% reads and 30% writes.\n"
    "`limit` is a responder on CPU 0 that only moves the bytes to and from RAM: what loopback TCP allows.\n"
    "It prints `started` as the load starts, then its figures as JSON.";

typedef unsigned char byte;
enum { HEADER = 48, SECTOR = 512, SPAN = 128 << 20, BUFFER = 4 << 20, SEGMENT = 262144 };
enum { MAX_DEPTH = 256, MAX_BATCH = 4096, SAMPLES = 1 << 22 };
enum { NOP_OUT = 0x00, COMMAND = 0x01, LOGIN = 0x03, DATA_OUT = 0x05, IMMEDIATE = 0x40 };
enum { NOP_IN = 0x20, RESPONSE = 0x21, DATA_IN = 0x25, R2T = 0x31 };

static struct {
    const char *url, *initiator;
    bool writing, mixed, sequential, once, sleep;
    uint32_t bytes, depth;
    uint64_t offset, span;
    double warmup, seconds;
} job = {.initiator = "iqn.2007-10.com.github:sahlberg:libiscsi:iscsi-test", .span = SPAN};

static int peer;
static double patience = 10;  // Seconds of silence that end the run.
static byte lun;
static uint32_t command_sn = 1, max_command_sn, status_sn, immediate = SEGMENT, peer_segment = SEGMENT;
static byte input[BUFFER], headers[MAX_BATCH][HEADER], *payload;
static size_t input_size, input_used;
static struct iovec output[2 * MAX_BATCH];
static uint32_t queued_vectors, queued_pdus;

static _Noreturn void die(const char* what) {
    (void)fprintf(stderr, "iscsiblast: %s\n", what);
    _exit(2);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static uint32_t get(const byte* at) {
    uint32_t value = 0;
    memcpy(&value, at, sizeof value);
    return be32toh(value);
}

static void put(byte* at, uint32_t value) {
    value = htobe32(value);
    memcpy(at, &value, sizeof value);
}

static uint32_t least(uint32_t a, uint32_t b) { return a < b ? a : b; }
static uint32_t padded(uint32_t size) { return (size + 3) & ~3U; }
static uint32_t data_length(const byte* pdu) { return get(pdu + 4) & 0xffffff; }

static void pin(int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    sched_setaffinity(0, sizeof set, &set);
}

static void* allocate(size_t size) {
    void* memory = malloc(size);
    if (!memory) die("out of memory");
    return memory;
}

// PDUs

static void flush(void) {
    struct iovec* const end = output + queued_vectors;
    for (struct iovec* next = output; next < end;) {
        const ssize_t result = writev(peer, next, (int)least((uint32_t)(end - next), 1024));
        if (result < 0) die("connection lost");
        size_t sent = (size_t)result;
        for (; next < end && sent >= next->iov_len; next++) sent -= next->iov_len;
        if (sent) *next = (struct iovec){(byte*)next->iov_base + sent, next->iov_len - sent};
    }
    queued_vectors = queued_pdus = 0;
}

static byte* queue_pdu(byte opcode, byte flags, uint32_t tag, void* data, uint32_t size) {
    if (queued_pdus == MAX_BATCH) flush();
    byte* header = memset(headers[queued_pdus++], 0, HEADER);
    header[0] = opcode;
    header[1] = flags;
    header[9] = lun;
    put(header + 4, size);
    put(header + 16, tag);
    put(header + 28, status_sn);
    output[queued_vectors++] = (struct iovec){header, HEADER};
    if (size) output[queued_vectors++] = (struct iovec){data, padded(size)};
    return header;
}

static const byte* buffered_pdu(void) {
    const byte* pdu = input + input_used;
    const size_t available = input_size - input_used;
    if (available < HEADER || available < HEADER + padded(data_length(pdu))) return NULL;
    input_used += HEADER + padded(data_length(pdu));
    return pdu;
}

static bool receive(void) {
    input_size -= input_used;
    memmove(input, input + input_used, input_size);
    input_used = 0;
    const double give_up = now() + patience;
    while (now() < give_up) {
        if (job.sleep) poll(&(struct pollfd){.fd = peer, .events = POLLIN}, 1, 1000);
        const ssize_t size = recv(peer, input + input_size, BUFFER - input_size, MSG_DONTWAIT);
        if (size > 0) {
            input_size += (size_t)size;
            return true;
        }
        if (size == 0 || errno != EAGAIN) break;
    }
    return false;
}

static const byte* exchange(void) {
    flush();
    for (;;) {
        const byte* reply = buffered_pdu();
        if (reply) return reply;
        if (!receive()) die("no reply");
    }
}

// Connecting

static uint32_t login_key(const byte* pdu, const char* name, uint32_t otherwise) {
    const char* found = memmem(pdu + HEADER, data_length(pdu), name, strlen(name));
    if (!found) return otherwise;
    const char* value = found + strlen(name);
    return *value == 'Y' ? 1 : (uint32_t)strtoul(value, NULL, 10);
}

static void login(const char* target) {
    static char text[1024];
    const int size =
        snprintf(text, sizeof text,
                 "InitiatorName=%.255s TargetName=%.255s SessionType=Normal HeaderDigest=None "
                 "DataDigest=None InitialR2T=Yes ImmediateData=Yes MaxRecvDataSegmentLength=262144 "
                 "FirstBurstLength=262144 MaxBurstLength=1048576 ",
                 job.initiator, target);
    for (int i = 0; i < size; i++)
        if (text[i] == ' ') text[i] = 0;
    uint32_t first_burst = 65536;
    uint32_t takes_immediate = 1;
    peer_segment = 8192;
    // A target that has keys of its own to declare takes a second round.
    for (int round = 0;; round++) {
        byte* request = queue_pdu(LOGIN | IMMEDIATE, 0x87, 0, text, round ? 0 : (uint32_t)size);
        request[8] = 0x80;
        request[9] = 0;
        put(request + 10, (uint32_t)getpid());
        put(request + 24, command_sn);
        const byte* reply = exchange();
        if (reply[36] || round == 4) die("login refused");
        status_sn = get(reply + 24) + 1;
        peer_segment = login_key(reply, "MaxRecvDataSegmentLength=", peer_segment);
        first_burst = login_key(reply, "FirstBurstLength=", first_burst);
        takes_immediate = login_key(reply, "ImmediateData=", takes_immediate);
        if ((reply[1] & 0x83) == 0x83) break;
    }
    immediate = takes_immediate ? least(peer_segment, first_burst) : 0;
}

static void clear_unit_attentions(void) {
    for (uint32_t tag = 0; tag < 8; tag++) {
        put(queue_pdu(COMMAND, 0x81, tag, NULL, 0) + 24, command_sn++);  // TEST UNIT READY.
        const byte* reply = exchange();
        status_sn = get(reply + 24) + 1;
        max_command_sn = get(reply + 32);
        if (!reply[3]) return;
    }
    die("the disk is not ready");
}

static _Noreturn void respond_for_ever(void) {
    byte* disk = memset(allocate(SPAN), 1, SPAN);
    for (; receive(); flush())
        for (const byte* pdu = buffered_pdu(); pdu; pdu = buffered_pdu()) {
            byte* at = disk + (size_t)get(pdu + 38) * SECTOR;
            const bool writing = pdu[1] & 0x20;
            if (writing) memcpy(at, pdu + HEADER, job.bytes);
            byte* reply = writing ? queue_pdu(RESPONSE, 0x80, get(pdu + 16), NULL, 0)
                                  : queue_pdu(DATA_IN, 0x81, get(pdu + 16), at, job.bytes);
            put(reply + 32, get(pdu + 24) + MAX_DEPTH);
        }
    _exit(0);
}

static void set_peer(int descriptor) {
    const int on = 1;
    peer = descriptor;
    if (setsockopt(peer, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on)) die("no socket");
}

static void connect_to(const struct sockaddr_in* address) {
    set_peer(socket(AF_INET, SOCK_STREAM, 0));
    if (connect(peer, (const struct sockaddr*)address, sizeof *address)) die("cannot connect");
}

static void connect_to_limit(void) {
    if (job.bytes > SEGMENT || job.offset + job.span > SPAN)
        die("limit takes 256 KiB at a time, up to 128 MiB");
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr*)&address, size) || listen(listener, 1) ||
        getsockname(listener, (struct sockaddr*)&address, &size))
        die("cannot listen");
    if (!fork()) {
        pin(0);
        set_peer(accept(listener, NULL, NULL));
        respond_for_ever();
    }
    max_command_sn = MAX_DEPTH;
    usleep(300000);
    connect_to(&address);
}

static double number(const char* text) {
    char* end = NULL;
    const double value = strtod(text, &end);
    if (end == text || *end || !(value >= 0 && value < 0x1p41)) die(usage);
    return value;
}

static void connect_to_target(void) {
    struct sockaddr_in address = {.sin_family = AF_INET};
    char ip[32];
    char port[8];
    char target[256];
    char lun_text[4];
    if (sscanf(job.url, "iscsi://%31[^:]:%5[0-9]/%255[^/]/%3[0-9]", ip, port, target, lun_text) != 4 ||
        !inet_aton(ip, &address.sin_addr) || number(port) > UINT16_MAX || number(lun_text) > UINT8_MAX)
        die(usage);
    address.sin_port = htons((uint16_t)number(port));
    lun = (byte)number(lun_text);
    patience = 60;
    connect_to(&address);
    login(target);
    clear_unit_attentions();
}

// The load

static struct {
    double from, until;
    double longest_pause;  // Of any one command: others may go on while it is stuck.
    uint32_t issued, done, errors, idle_count;
    byte idle_slots[MAX_DEPTH];
    double sent_at[MAX_DEPTH];
    float latency[SAMPLES];
} run;

static void queue_command(double time) {
    const byte slot = run.idle_slots[--run.idle_count];
    run.sent_at[slot] = time;
    const uint64_t block = (job.sequential ? run.issued : (uint64_t)random()) % (job.span / job.bytes);
    run.issued++;
    const bool writing = job.mixed ? random() % 10 < 3 : job.writing;
    byte* pdu = queue_pdu(COMMAND, writing ? 0xa1 : 0xc1, command_sn % 0xffff << 8 | slot, payload,
                          writing ? least(job.bytes, immediate) : 0);
    put(pdu + 20, job.bytes);
    put(pdu + 24, command_sn++);
    pdu[32] = writing ? 0x8a : 0x88;
    put(pdu + 38, (uint32_t)((job.offset + block * job.bytes) / SECTOR));
    put(pdu + 42, job.bytes / SECTOR);
}

static void queue_requested_data(const byte* r2t) {
    const uint32_t end = get(r2t + 40) + get(r2t + 44);
    for (uint32_t at = get(r2t + 40), sequence = 0; at < end; at += peer_segment) {
        const uint32_t size = least(end - at, peer_segment);
        byte* pdu = queue_pdu(DATA_OUT, at + size == end ? 0x80 : 0, get(r2t + 16), payload + at, size);
        put(pdu + 20, get(r2t + 20));
        put(pdu + 36, sequence++);
        put(pdu + 40, at);
    }
}

static void on_status(const byte* pdu, double time) {
    const byte slot = pdu[19];
    run.idle_slots[run.idle_count++] = slot;
    run.errors += pdu[3] != 0;
    status_sn = get(pdu + 24) + 1;
    const double latency = time - run.sent_at[slot];
    if (time >= run.from && latency > run.longest_pause) run.longest_pause = latency;
    if (time >= run.from && time < run.until) run.latency[run.done++ % SAMPLES] = (float)latency;
}

static void on_pdu(const byte* pdu, double time) {
    const byte opcode = pdu[0] & 0x3f;
    if ((int32_t)(get(pdu + 32) - max_command_sn) > 0) max_command_sn = get(pdu + 32);
    if (opcode == R2T) queue_requested_data(pdu);
    if (opcode == NOP_IN && get(pdu + 20) != ~0U) {
        byte* pong = queue_pdu(NOP_OUT | IMMEDIATE, 0x80, ~0U, NULL, 0);
        put(pong + 20, get(pdu + 20));
        put(pong + 24, command_sn);
    }
    if (opcode == RESPONSE || (opcode == DATA_IN && pdu[1] & 1)) on_status(pdu, time);
}

static bool has_work(double time) {
    return time < run.until && !(job.once && run.issued == job.span / job.bytes);
}

static void load(void) {
    double time = now();
    run.from = time + job.warmup;
    run.until = run.from + job.seconds;
    puts("started");
    (void)fflush(stdout);
    for (; run.idle_count < job.depth; run.idle_count++)
        run.idle_slots[run.idle_count] = (byte)run.idle_count;
    while (has_work(time) || run.idle_count < job.depth) {
        while (run.idle_count && has_work(time) && (int32_t)(max_command_sn - command_sn) >= 0) {
            queue_command(time);
            if (queued_pdus >= (job.depth + 1) / 2) flush();  // Half a window at a time keeps both ends busy.
        }
        flush();
        if (!receive()) die("connection lost");
        time = now();
        for (const byte* pdu = buffered_pdu(); pdu; pdu = buffered_pdu()) on_pdu(pdu, time);
    }
    if (time < run.until) run.until = time;
}

static int ascending(const void* a, const void* b) {
    return (*(const float*)a > *(const float*)b) - (*(const float*)a < *(const float*)b);
}

static void report(void) {
    const size_t samples = least(run.done, SAMPLES);
    qsort(run.latency, samples, sizeof *run.latency, ascending);
    const double iops = run.done / (run.until - run.from);
    printf(
        "{\"commands\": %u, \"iops\": %.1f, \"megabytes_per_second\": %.3f, \"p50_us\": %.1f, \"p99_us\": "
        "%.1f, \"p999_us\": %.1f, "
        "\"longest_pause_seconds\": %.4f, \"errors\": %u}\n",
        run.done, iops, iops * job.bytes / 1e6, run.latency[samples / 2] * 1e6,
        run.latency[samples * 99 / 100] * 1e6, run.latency[samples * 999 / 1000] * 1e6, run.longest_pause,
        run.errors);
}

static void parse_arguments(int argc, char** argv) {
    static const struct option options[] = {
        {"offset", required_argument, NULL, 'o'}, {"span", required_argument, NULL, 'n'},
        {"sequential", no_argument, NULL, 'q'},   {"once", no_argument, NULL, '1'},
        {"warmup", required_argument, NULL, 'w'}, {"initiator", required_argument, NULL, 'i'},
        {"sleep", no_argument, NULL, 's'},        {NULL, 0, NULL, 0}};
    for (int option = 0; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) switch (option) {
            case 'o': job.offset = (uint64_t)number(optarg); break;
            case 'n': job.span = (uint64_t)number(optarg); break;
            case 'q': job.sequential = true; break;
            case '1': job.sequential = job.once = true; break;
            case 'w': job.warmup = number(optarg); break;
            case 'i': job.initiator = optarg; break;
            case 's': job.sleep = true; break;
            default: die(usage);
        }
    if (argc - optind != 5) die(usage);
    char** words = argv + optind;
    job.url = words[0];
    job.writing = strcmp(words[1], "write") == 0;
    job.mixed = strcmp(words[1], "mixed") == 0;
    if (!job.writing && !job.mixed && strcmp(words[1], "read") != 0) die(usage);
    const uint64_t bytes = (uint64_t)number(words[2]);
    const uint64_t depth = (uint64_t)number(words[3]);
    job.seconds = number(words[4]);
    if (!bytes || bytes % SECTOR || job.offset % SECTOR || bytes > job.span || bytes > SPAN)
        die("BYTES and the offset are multiples of 512, and BYTES fits the span");
    if (depth < 1 || depth > MAX_DEPTH || job.seconds == 0) die("DEPTH is 1 to 256, and SECONDS is above 0");
    job.bytes = (uint32_t)bytes;
    job.depth = (uint32_t)depth;
}

int main(int argc, char** argv) {
    parse_arguments(argc, argv);
    srandom((unsigned)getpid());  // So that one run does not find the last run's blocks in a cache.
    payload = allocate(job.bytes);
    for (uint32_t i = 0; i < job.bytes; i++) payload[i] = (byte)random();
    if (strcmp(job.url, "limit") == 0)
        connect_to_limit();
    else
        connect_to_target();
    if (!job.sleep) pin(1);
    load();
    report();
    return run.errors != 0;
}
