/* Each unit test program is main.c and one file that defines its suite. */
#pragma once

#include <check.h>

Suite *test_suite(void);
