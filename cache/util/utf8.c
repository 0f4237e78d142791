#include "cache/util/utf8.h"

uint32_t utf8_next(const char **cursor)
{
	static const uint32_t lowest[] = {0, 0x80, 0x800, 0x10000};
	const unsigned char *bytes = (const unsigned char *)*cursor;
	uint32_t first = bytes[0];

	++*cursor;
	if (first < 0x80)
		return first;
	if (first < 0xc2 || first > 0xf4)
		return UTF8_STRAY_BYTE + first;

	unsigned more = 1 + (first >= 0xe0) + (first >= 0xf0);
	uint32_t character = first & (0x3f >> more);

	for (unsigned i = 1; i <= more; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return UTF8_STRAY_BYTE + first;
		character = character << 6 | (bytes[i] & 0x3f);
	}
	if (character < lowest[more])
		return UTF8_STRAY_BYTE + first;
	*cursor += more;
	return character;
}
