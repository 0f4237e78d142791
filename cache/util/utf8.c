#include "cache/util/utf8.h"

#include <stdlib.h>
#include <uchar.h>

#define LAST_CHARACTER 0x10ffff

uint32_t utf8_next(const char **cursor)
{
	char32_t character;
	size_t size = mbrtoc32(&character, *cursor, MB_CUR_MAX, &(mbstate_t){0});

	if (size > MB_CUR_MAX || character > LAST_CHARACTER)
		return UTF8_STRAY_BYTE + (unsigned char)*(*cursor)++;
	*cursor += size ? size : 1;
	return character;
}
