/* Steps through UTF-8 in text that may hold any byte. */
#pragma once

#include <stdint.h>

/* A byte that starts no well-formed sequence reads as this plus its value, which is beyond every character. */
#define UTF8_STRAY_BYTE 0x200000U

/* Returns the character at `*cursor` and moves past it. */
uint32_t utf8_next(const char **cursor);
