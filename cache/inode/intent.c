#include "cache/inode/intent.h"

#include <libgen.h>
#include <sched.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xxhash.h>

#include "cache/inode/state.h"

#define SLEEP_POLLS 100
#define ARGUMENTS 4
#define PAGE 4096

static struct intent of_open(uint64_t path, uint64_t flags)
{
	/* A handle can be opened again through /proc, with no lookup. */
	int access = flags & O_PATH ? O_RDWR : flags & O_ACCMODE;
	bool is_exclusive = (flags & (O_CREAT | O_EXCL | O_PATH)) == (O_CREAT | O_EXCL);

	return (struct intent){
	        .is_known = true,
	        .makes_name = is_exclusive,
	        .new_path = is_exclusive ? path : 0,
	        .takes_handle = flags & O_PATH,
	        .opens = is_exclusive ? 0 : (access == O_WRONLY ? 0 : R_OK) | (access == O_RDONLY ? 0 : W_OK)};
}

static bool is_among(long number, const long *numbers, size_t count)
{
	while (count && numbers[count - 1] != number)
		count--;
	return count;
}

static struct intent of_call(long number, const uint64_t arguments[static ARGUMENTS])
{
	static const struct {
		long number;
		int new_path; /* which argument that is */
	} making[] = {
#ifdef SYS_open
	        {SYS_mkdir, 0},   {SYS_mknod, 0},   {SYS_link, 1},   {SYS_symlink, 1},
#endif
	        {SYS_mkdirat, 1}, {SYS_mknodat, 1}, {SYS_linkat, 3}, {SYS_symlinkat, 2}, {SYS_renameat2, 3}};
	static const long harmless[] = {
#ifdef SYS_open
	        SYS_stat,        SYS_lstat,       SYS_access,    SYS_unlink,     SYS_rmdir,      SYS_rename,
	        SYS_renameat,    SYS_chmod,       SYS_chown,     SYS_lchown,     SYS_readlink,
#endif
	        SYS_newfstatat,  SYS_statx,       SYS_statfs,    SYS_faccessat,  SYS_faccessat2, SYS_unlinkat,
	        SYS_fchmodat,    SYS_fchownat,    SYS_utimensat, SYS_readlinkat, SYS_truncate,   SYS_chdir,
	        SYS_getxattr,    SYS_lgetxattr,   SYS_listxattr, SYS_llistxattr, SYS_setxattr,   SYS_lsetxattr,
	        SYS_removexattr, SYS_lremovexattr};

#ifdef SYS_open
	if (number == SYS_open)
		return of_open(arguments[0], arguments[1]);
#endif
	if (number == SYS_openat)
		return of_open(arguments[1], arguments[2]);
	for (size_t i = 0; i < ARRAY_SIZE(making); i++)
		if (number == making[i].number)
			return (struct intent){
			        .is_known = true, .makes_name = true, .new_path = arguments[making[i].new_path]};
	if (is_among(number, harmless, ARRAY_SIZE(harmless)))
		return (struct intent){.is_known = true};
	if (number == SYS_connect || number == SYS_sendto || number == SYS_sendmsg)
		return (struct intent){.is_known = true, .opens = W_OK};
	return (struct intent){.is_known = true, .is_hidden = number != SYS_execve, .opens = R_OK | W_OK};
}

static struct intent read_intent(pid_t thread)
{
	char text[PROCESS_TEXT_ROOM], *at;
	uint64_t arguments[ARGUMENTS];

	/* It reads "running" until it has gone to sleep. */
	for (int i = 0; process_read(thread, "syscall", text) && *text == 'r' && i < SLEEP_POLLS; i++) {
		if (i < SLEEP_POLLS / 2)
			sched_yield();
		else
			sleep_for(MILLISECOND);
	}
	long number = strtol(text, &at, 10);

	number = at == text ? -1 : number;
	for (size_t i = 0; i < ARRAY_SIZE(arguments); i++)
		arguments[i] = strtoull(at, &at, 16);
	return of_call(number, arguments);
}

static uint64_t hash_of(const char *name)
{
	return XXH3_64bits(name, strlen(name)) | 1;
}

/* It reads no page beyond the path's last. */
static uint64_t read_new_name(pid_t thread, uint64_t address)
{
	auto_free char *file = xprintf("/proc/%d/mem", thread);
	auto_close int fd = open(file, O_RDONLY | O_CLOEXEC);
	char path[PATH_MAX + PAGE];
	ssize_t size = 1;
	size_t length = 0;

	while (size > 0 && length < PATH_MAX && !memchr(path, '\0', length)) {
		size = pread(fd, path + length, PAGE - (address + length) % PAGE, address + length);
		length += MAX(size, 0);
	}
	return memchr(path, '\0', length) ? hash_of(basename(path)) : 0;
}

int intent_find(struct op *op)
{
	if (op->intent.is_known)
		return 0;
	op_step_out(op);
	op->intent = read_intent(op->caller.pid);
	op_return(op);
	if (op->intent.new_path) {
		/* The caller's memory may be waiting for this daemon. */
		op_go_to_share(op);
		op->intent.new_name = read_new_name(op->caller.pid, op->intent.new_path);
		op_return(op);
	}
	return -ERESTART;
}

bool intent_may_make(const struct intent *intent, const char *name)
{
	return intent->makes_name && (!intent->new_name || intent->new_name == hash_of(name));
}
