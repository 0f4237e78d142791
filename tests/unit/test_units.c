#include "cache/util/units.h"
#include "cache/util/util.h"
#include "tests/unit/suite.h"

/* A negative value is the error that is expected. */
struct reading {
	const char *text;
	int64_t value;
};

static const struct reading sizes[] = {
        {"0", 0},
        {"4096", 4096},
        {"010", 10},
        {"12 bytes", 12},
        {"1k", 1024},
        {"10G", 10737418240},
        {" 10 GiB ", 10737418240},
        {"10\u00a0Gi", 10737418240},
        {"1.5GB", 1610612736},
        {".5m", 524288},
        {"2T", 2199023255552},
        {"1.50000000000000000000000000K", 1536},
        {"9223372036854775807", INT64_MAX},
        {"8192P", -ERANGE},
        {"18446744073709551616", -ERANGE},
        {"", -EINVAL},
        {"G", -EINVAL},
        {"-1G", -EINVAL},
        {"1,5G", -EINVAL},
        {"1.000", -EINVAL},
        {"1.2.3G", -EINVAL},
        {"1 000", -EINVAL},
        {"1e9", -EINVAL},
        {"0x10", -EINVAL},
        {"50%", -EINVAL},
        {"1G 1M", -EINVAL},
        {"1s", -EINVAL},
};

static const struct reading durations[] = {
        {"0", 0},
        {"30", 30 * SECOND},
        {"0.1", 100000000},
        {"7ns", 7},
        {"250us", 250000},
        {"250 \u00b5s", 250000},
        {"500ms", 500000000},
        {"1.5 S", 1500000000},
        {"2 min", 120 * SECOND},
        {"2m", 120 * SECOND},
        {"1m30s", 90 * SECOND},
        {"1 hour 1 minute", 3660 * SECOND},
        {"1d", 86400 * SECOND},
        {"36501d", -ERANGE},
        {"99999999999999999999", -ERANGE},
        {"", -EINVAL},
        {"s", -EINVAL},
        {"-1", -EINVAL},
        {"1m30", -EINVAL},
        {"1 30s", -EINVAL},
        {"1s1s", -EINVAL},
        {"1,5s", -EINVAL},
        {"1:30", -EINVAL},
        {"inf", -EINVAL},
        {"1G", -EINVAL},
};

static const struct {
	const char *text;
	uint64_t bytes;
} formats[] = {
        {"0 B", 0},
        {"1023 B", 1023},
        {"1 KiB", 1024},
        {"1.5 KiB", 1536},
        {"10 KiB", 10239},
        {"1 MiB", MIB - 1},
        {"88 MiB", 88 * MIB + 300 * KIB},
        {"200 GiB", 200 * GIB},
        {"16 EiB", UINT64_MAX},
};

START_TEST(reads_sizes)
{
	uint64_t bytes = 0;

	ck_assert_int_eq(parse_size(sizes[_i].text, &bytes), MIN(sizes[_i].value, 0));
	ck_assert_uint_eq(bytes, MAX(sizes[_i].value, 0));
}
END_TEST

START_TEST(reads_durations)
{
	int64_t duration = 0;

	ck_assert_int_eq(parse_duration(durations[_i].text, &duration), MIN(durations[_i].value, 0));
	ck_assert_int_eq(duration, MAX(durations[_i].value, 0));
}
END_TEST

START_TEST(formats_sizes)
{
	char buffer[32];

	ck_assert_str_eq(format_size(formats[_i].bytes, buffer), formats[_i].text);
}
END_TEST

Suite *test_suite(void)
{
	Suite *suite = suite_create("units");
	TCase *tests = tcase_create("units");

	tcase_add_loop_test(tests, reads_sizes, 0, ARRAY_SIZE(sizes));
	tcase_add_loop_test(tests, reads_durations, 0, ARRAY_SIZE(durations));
	tcase_add_loop_test(tests, formats_sizes, 0, ARRAY_SIZE(formats));
	suite_add_tcase(suite, tests);
	return suite;
}
