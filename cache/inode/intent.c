#include "cache/inode/intent.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cache/inode/state.h"

#define SLEEP_POLLS 100

static struct intent of_open(uint64_t flags)
{
	/* A handle can be opened again through /proc, with no lookup. */
	int access = flags & O_PATH ? O_RDWR : flags & O_ACCMODE;
	bool is_exclusive = (flags & (O_CREAT | O_EXCL | O_PATH)) == (O_CREAT | O_EXCL);

	return (struct intent){
	        .is_known = true,
	        .makes_name = is_exclusive,
	        .takes_handle = flags & O_PATH,
	        .opens = is_exclusive ? 0 : (access == O_WRONLY ? 0 : R_OK) | (access == O_RDONLY ? 0 : W_OK)};
}

static bool is_among(long number, const long *numbers, size_t count)
{
	while (count && numbers[count - 1] != number)
		count--;
	return count;
}

static struct intent of_call(long number, const uint64_t arguments[static 3])
{
	static const long making[] = {
#ifdef SYS_open
	        SYS_mkdir,   SYS_mknod,   SYS_link,   SYS_symlink,
#endif
	        SYS_mkdirat, SYS_mknodat, SYS_linkat, SYS_symlinkat, SYS_renameat2};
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
		return of_open(arguments[1]);
#endif
	if (number == SYS_openat)
		return of_open(arguments[2]);
	if (is_among(number, making, ARRAY_SIZE(making)) || is_among(number, harmless, ARRAY_SIZE(harmless)))
		return (struct intent){.is_known = true, .makes_name = is_among(number, making, ARRAY_SIZE(making))};
	if (number == SYS_connect || number == SYS_sendto || number == SYS_sendmsg)
		return (struct intent){.is_known = true, .opens = W_OK};
	return (struct intent){.is_known = true, .is_hidden = number != SYS_execve, .opens = R_OK | W_OK};
}

static struct intent read_intent(pid_t thread)
{
	char text[PROCESS_TEXT_ROOM], *at;
	uint64_t arguments[3];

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

int intent_find(struct op *op)
{
	if (op->intent.is_known)
		return 0;
	op_step_out(op);
	op->intent = read_intent(op->caller.pid);
	op_return(op);

	return -ERESTART;
}
