/* Steps through UTF-8 without the locale, in text that may hold any byte. */
#pragma once

#include <stdint.h>

/* A byte that starts no well-formed sequence reads as this plus its value, which is beyond every character. */
#define UTF8_STRAY_BYTE 0x200000U

/* Returns the character at `*cursor` and moves past it. It never reads beyond an ASCII byte, such as NUL or '/'. */
uint32_t utf8_next(const char **cursor);
