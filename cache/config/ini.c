#include "cache/config/ini.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "cache/util/utf8.h"
#include "cache/util/util.h"

struct ini {
	char *next, *end;
	unsigned line;
	char text[INI_LARGEST_FILE + 2]; /* one byte to notice a larger file, and a NUL */
};

/* Text pasted from a web page brings no-break and zero-width spaces, and joined files bring their BOMs. */
static const char *const blanks[] = {" ", "\t", "\f", "\u00a0", "\u200b", "\ufeff"};

static const struct quotes {
	const char *open, *close;
} quote_pairs[] = {{"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}};

static size_t prefix_length(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0 ? strlen(prefix) : 0;
}

static size_t blank_length(const char *text)
{
	size_t length = 0;

	for (size_t i = 0; i < ARRAY_SIZE(blanks) && !length; i++)
		length = prefix_length(text, blanks[i]);
	return length;
}

static char *skip_blanks(char *text)
{
	while (blank_length(text))
		text += blank_length(text);
	return text;
}

static char *trim(char *text)
{
	char *start = skip_blanks(text), *end = start;

	for (char *at = start; *at; at = skip_blanks(at))
		end = ++at;
	*end = '\0';
	return start;
}

static bool only_comment_left(char *text)
{
	text = skip_blanks(text);
	return !*text || *text == '#' || *text == ';';
}

static const struct quotes *opening_quotes(const char *text)
{
	for (size_t i = 0; i < ARRAY_SIZE(quote_pairs); i++)
		if (prefix_length(text, quote_pairs[i].open))
			return &quote_pairs[i];
	return NULL;
}

/* Cuts out what is between the quotes at `*text`, and returns what follows them, or NULL if they stay open. */
static char *cut_quoted(char **text, const struct quotes *quotes)
{
	char *inside = *text + strlen(quotes->open), *close = strstr(inside, quotes->close);

	if (!close)
		return NULL;
	*close = '\0';
	*text = inside;
	return skip_blanks(close + strlen(quotes->close));
}

char *ini_unwrap(char *text)
{
	text = trim(text);

	const struct quotes *quotes = opening_quotes(text);

	if (quotes) {
		const char *close = strstr(text + strlen(quotes->open), quotes->close);

		if (close && strcmp(close, quotes->close) == 0)
			cut_quoted(&text, quotes);
	}
	return text;
}

/* The functions from here on that return text return the fault that they found, or NULL. */

static const char *parse_section(char *line, struct ini_item *item)
{
	char *word = skip_blanks(line + 1), *word_end = word, *close;

	while (*word_end && *word_end != ']' && !blank_length(word_end))
		word_end++;

	char *text = skip_blanks(word_end);
	const struct quotes *quotes = opening_quotes(text);

	if (quotes) {
		close = cut_quoted(&text, quotes);
		if (!close)
			return "a quote is not closed; add the closing quote";
		if (*close != ']' || !only_comment_left(close + 1))
			close = NULL;
	} else {
		/* A pattern may hold brackets of its own, and so may a comment. */
		close = strchr(text, ']');
		while (close && !only_comment_left(close + 1))
			close = strchr(close + 1, ']');
	}
	if (!close)
		return "a section header must end with \"]\"; write it on a line of its own, such as [cache]";
	*close = *word_end = '\0';
	*item = (struct ini_item){.kind = INI_SECTION, .word = word, .text = quotes ? text : trim(text)};
	return NULL;
}

/* A comment starts only after a blank, so that a path can hold "#" and ";". */
static void cut_comment(char *text)
{
	while (*text)
		if (!blank_length(text))
			text++;
		else if (only_comment_left(text))
			*text = '\0';
		else
			text = skip_blanks(text);
}

static const char *parse_setting(char *line, struct ini_item *item)
{
	char *sign = line + strcspn(line, "=:#;"), *text = sign + 1;

	if (sign == line || (*sign != '=' && *sign != ':'))
		return "this line is neither a setting nor a section; write KEY = VALUE, or start a comment with \"#\"";
	*sign = '\0';

	const struct quotes *quotes = opening_quotes(skip_blanks(text));

	if (quotes) {
		text = skip_blanks(text);

		char *rest = cut_quoted(&text, quotes);

		if (!rest)
			return "a quote is not closed; add the closing quote";
		if (!only_comment_left(rest))
			return "there is text after the closing quote; put the whole value inside the quotes";
	} else {
		cut_comment(text);
		text = trim(text);
	}
	*item = (struct ini_item){.kind = INI_SETTING, .word = ini_unwrap(line), .text = text};
	return NULL;
}

/* A path in another encoding would load and then match nothing. Comments may hold anything. */
static const char *encoding_fault(const char *text)
{
	while (*text) {
		uint32_t character = utf8_next(&text);

		if (character >= UTF8_STRAY_BYTE)
			return "this line is not UTF-8; save the file as UTF-8";
		if ((character < ' ' && character != '\t') || character == 0x7f)
			return "this line holds a control character; type it again";
	}
	return NULL;
}

bool ini_can_hold(const char *text)
{
	return !encoding_fault(text);
}

void ini_write(FILE *out, const char *text)
{
	bool is_plain = !opening_quotes(text) && !strpbrk(text, "#;");

	for (const char *at = text; *at; at++)
		is_plain &= !blank_length(at);
	for (size_t i = 0; !is_plain && i < ARRAY_SIZE(quote_pairs); i++) {
		if (!strstr(text, quote_pairs[i].close)) {
			fprintf(out, "%s%s%s", quote_pairs[i].open, text, quote_pairs[i].close);
			return;
		}
	}
	fputs(text, out);
}

static const char *parse_line(char *line, struct ini_item *item)
{
	const char *fault = *line == '[' ? parse_section(line, item) : parse_setting(line, item);

	if (!fault)
		fault = encoding_fault(item->word);
	return fault ? fault : encoding_fault(item->text);
}

int ini_next(struct ini *ini, struct ini_item *ret_item, const char **ret_cause)
{
	while (ini->next < ini->end) {
		char *line = ini->next, *end = line + strcspn(line, "\r\n");
		struct ini_item item;

		ini->line++;
		if (!*end && end < ini->end) {
			*ret_cause = "the file holds NUL bytes, so it is UTF-16 or not text; save it as UTF-8";
			return -EINVAL;
		}
		ini->next = end + (end[0] == '\r' && end[1] == '\n' ? 2 : 1);
		*end = '\0';
		if (only_comment_left(line))
			continue;

		const char *fault = parse_line(skip_blanks(line), &item);

		if (fault) {
			*ret_cause = fault;
			return -EINVAL;
		}
		*ret_item = item;
		return 1;
	}
	return 0;
}

unsigned ini_line(const struct ini *ini)
{
	return ini->line;
}

/* It trusts no size from stat, since the file may be a pipe. */
static int read_text(struct ini *ini, int fd)
{
	size_t length = 0;

	while (length <= INI_LARGEST_FILE) {
		ssize_t got = TEMP_FAILURE_RETRY(read(fd, ini->text + length, INI_LARGEST_FILE + 1 - length));

		if (got < 0)
			return -errno;
		if (got == 0) {
			ini->next = ini->text;
			ini->end = ini->text + length;
			return 0;
		}
		length += got;
	}
	return -EFBIG;
}

int ini_open(const char *file, struct ini **ret_ini)
{
	auto_close int fd = open(file, O_RDONLY | O_CLOEXEC | O_NOCTTY);

	if (fd < 0)
		return -errno;

	struct ini *ini = xcalloc(1, sizeof(*ini));
	int error = read_text(ini, fd);

	if (error < 0) {
		ini_close(ini);
		return error;
	}
	*ret_ini = ini;
	return 0;
}

void ini_close(struct ini *ini)
{
	free(ini);
}
