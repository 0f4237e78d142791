#include "cache/util/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "cache/util/util.h"

#define DAY (86400 * SECOND)
#define LONGEST_DURATION (36500 * DAY)

struct unit {
	const char *names; /* separated by spaces */
	uint64_t factor;
};

static const struct unit size_units[] = {
        {"b byte bytes", 1},
        {"k kb ki kib", KIB},
        {"m mb mi mib", MIB},
        {"g gb gi gib", GIB},
        {"t tb ti tib", (KIB * GIB)},
        {"p pb pi pib", (MIB * GIB)},
        {NULL, 0},
};

static const struct unit duration_units[] = {
        {"ns nsec", 1},
        {"us usec \u00b5s \u03bcs", MICROSECOND},
        {"ms msec millisecond milliseconds", MILLISECOND},
        {"s sec secs second seconds", SECOND},
        {"m min mins minute minutes", 60 * SECOND},
        {"h hr hrs hour hours", 3600 * SECOND},
        {"d day days", DAY},
        {NULL, 0},
};

/* A decimal number and the word after it. Integers keep "0.1s" exact. */
struct amount {
	uint64_t whole, numerator, denominator;
	const char *unit;
	size_t unit_length;
};

static bool is_digit(char c)
{
	return c >= '0' && c <= '9';
}

static const char *skip_blanks(const char *text)
{
	for (;;) {
		text += strspn(text, " \t");
		if (strncmp(text, "\u00a0", 2) != 0)
			return text;
		text += 2;
	}
}

static int read_amount(const char **cursor, struct amount *ret)
{
	struct amount amount = {.denominator = 1};
	const char *at = skip_blanks(*cursor);

	if (!is_digit(at[0]) && !(at[0] == '.' && is_digit(at[1])))
		return -EINVAL;
	for (; is_digit(*at); at++)
		if (__builtin_mul_overflow(amount.whole, 10, &amount.whole) ||
		    __builtin_add_overflow(amount.whole, *at - '0', &amount.whole))
			return -ERANGE;
	if (at[0] == '.' && is_digit(at[1]))
		for (at++; is_digit(*at); at++)
			if (amount.denominator <= UINT64_MAX / 10) {
				amount.numerator = amount.numerator * 10 + (*at - '0');
				amount.denominator *= 10;
			}
	amount.unit = skip_blanks(at);
	amount.unit_length = strcspn(amount.unit, " \t0123456789");
	*cursor = skip_blanks(amount.unit + amount.unit_length);
	*ret = amount;
	return 0;
}

/* Returns 0 for a unit that is not in the list. */
static uint64_t factor_of(const struct amount *amount, const struct unit *units)
{
	for (; units->names; units++)
		for (const char *name = units->names; *name; name = skip_blanks(name)) {
			size_t length = strcspn(name, " ");

			if (length == amount->unit_length && strncasecmp(name, amount->unit, length) == 0)
				return units->factor;
			name += length;
		}
	return 0;
}

static __uint128_t scale(const struct amount *amount, uint64_t factor)
{
	return (__uint128_t)amount->whole * factor + (__uint128_t)amount->numerator * factor / amount->denominator;
}

int parse_size(const char *text, uint64_t *ret)
{
	struct amount amount;
	int error = read_amount(&text, &amount);

	if (error < 0)
		return error;

	uint64_t factor = amount.unit_length ? factor_of(&amount, size_units) : 1;

	/* A fraction of a byte is a forgotten unit or a thousands separator. */
	if (*text || !factor || (factor == 1 && amount.denominator > 1))
		return -EINVAL;
	if (scale(&amount, factor) > INT64_MAX)
		return -ERANGE;
	*ret = scale(&amount, factor);
	return 0;
}

int parse_duration(const char *text, int64_t *ret)
{
	uint64_t previous = UINT64_MAX;
	__uint128_t total = 0;

	do {
		struct amount amount;
		int error = read_amount(&text, &amount);

		if (error < 0)
			return error;

		bool bare = !amount.unit_length && previous == UINT64_MAX && !*text;
		uint64_t factor = bare ? SECOND : factor_of(&amount, duration_units);

		if (!factor || factor >= previous)
			return -EINVAL;
		previous = factor;
		total += scale(&amount, factor);
	} while (*text);
	if (total > INT64_MAX || (int64_t)total > LONGEST_DURATION)
		return -ERANGE;
	*ret = (int64_t)total;
	return 0;
}

const char *format_size(uint64_t bytes, char buffer[static 32])
{
	static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
	__uint128_t factor = 1;
	size_t index = 0;

	while ((bytes + factor / 2) / factor >= KIB) {
		factor *= KIB;
		index++;
	}

	uint64_t whole = (bytes + factor / 2) / factor;
	uint64_t tenths = ((__uint128_t)bytes * 10 + factor / 2) / factor;

	if (tenths < 100 && tenths % 10)
		snprintf(buffer, 32, "%" PRIu64 ".%" PRIu64 " %s", tenths / 10, tenths % 10, names[index]);
	else
		snprintf(buffer, 32, "%" PRIu64 " %s", whole, names[index]);
	return buffer;
}
