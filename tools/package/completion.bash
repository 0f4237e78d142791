# Completion for soakfs. The commands and their options come from the program's own help.
# shellcheck shell=bash

_soakfs_offer() {
	mapfile -t COMPREPLY < <(compgen "$@" -- "${COMP_WORDS[COMP_CWORD]}")
}

_soakfs_offer_files() {
	compopt -o filenames 2>/dev/null
	_soakfs_offer "$1"
}

_soakfs() {
	local program=$1 word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]} i
	COMPREPLY=()
	if ((COMP_CWORD == 1)); then
		_soakfs_offer -W "$("$program" --help | awk '/^soakfs [a-z]+ ([A-Z[]|on\|)/ { print $2 }') --help --version"
		return
	fi
	for ((i = 2; i < COMP_CWORD; i++)); do
		[[ ${COMP_WORDS[i]} == -- ]] || continue
		if ((i + 1 == COMP_CWORD)); then _soakfs_offer -c; else _soakfs_offer_files -f; fi
		return
	done
	case $before:$word in
	--user:*) _soakfs_offer -u ;;
	--timeout:* | --older-than:* | --slower-than:*) ;;
	absorb:*) _soakfs_offer -W 'on off' ;;
	--config:* | --to:* | --explain:* | unpack:*) _soakfs_offer_files -f ;;
	-o:*)
		compopt -o nospace 2>/dev/null
		_soakfs_offer -S = -W "$("$program" config --config /dev/null | sed -nE 's/^(# )?([a-z_]+)( =|:).*/\2/p')"
		;;
	*:-*) _soakfs_offer -W "$("$program" "${COMP_WORDS[1]}" --help 2>/dev/null | head -n 1 | grep -oE -- '-(-[a-z-]+|o)') --help" ;;
	*) _soakfs_offer_files -d ;;
	esac
}

complete -F _soakfs soakfs
