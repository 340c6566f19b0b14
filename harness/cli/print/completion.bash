# Bash completion for steptune. The build puts _steptune_words (completion.c) in front of this.
# shellcheck shell=bash
#
# The helpers share the caller's `word`, the whole argument under the cursor, and `tail`, the end of
# it that readline replaces, which starts after the last = or colon.

# _steptune_offer START WORDS [SUFFIX]: offers START + each word + SUFFIX, where that fits.
_steptune_offer() {
    local choice choices kept=${word%"$tail"}
    read -ra choices <<<"$2"
    for choice in "${choices[@]}"; do
        choice=$1$choice${3-}
        [[ $choice != "$word"* ]] || COMPREPLY+=("${choice#"$kept"}")
    done
}

# _steptune_files [EXTENSION...]: offers folders, and the files that end so.
_steptune_files() {
    local extension
    compopt -o filenames 2>/dev/null
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(
        compgen -d -- "$tail"
        for extension; do compgen -f -X "!*$extension" -- "$tail"; done
    )
}

# _steptune_value START KIND CHOICES: completes an option's value, which follows START in the word.
_steptune_value() {
    local value=${word#"$1"}
    case $2 in
    KNOB=*)
        if [[ $value == *=* ]]; then
            _steptune_offer "${word%"${value##*[=,]}"}" "$(_steptune_words knob "${value%%=*}")"
        else
            compopt -o nospace 2>/dev/null
            _steptune_offer "$1" "$(_steptune_words knobs)" =
        fi
        ;;
    FILE:*) _steptune_files .py ;;
    FILE) _steptune_files '' ;;
    *.*) _steptune_files ".${2##*.}" ;;
    *FOLDER) _steptune_files ;;
    PYTHON | COMMAND)
        compopt -o filenames 2>/dev/null
        mapfile -t COMPREPLY < <(compgen -c -- "$tail")
        ;;
    *) _steptune_offer "${word%"${value##*,}"}" "$3" ;;
    esac
}

_steptune() {
    local IFS=$' \t\n' tail=$2 line=${COMP_LINE:0:COMP_POINT} words=() piece i
    COMPREPLY=()
    # Bash splits arguments at = and colons. Join again what no space parted.
    for ((i = 0; i <= COMP_CWORD; i++)); do
        if ((i == 0)) || [[ $line == [[:space:]]* ]]; then words+=(''); fi
        line=${line#"${line%%[![:space:]]*}"}
        piece=${line:0:${#COMP_WORDS[i]}}
        words[-1]+=$piece
        line=${line:${#piece}}
    done
    local word=${words[-1]} command=${words[1]-} option=${words[-2]} start='' kind choices
    if ((${#words[@]} == 2)); then
        _steptune_offer '' "$(_steptune_words commands) help"
        [[ $word != -* ]] || _steptune_offer '' '--help --version'
        return 0
    fi
    if [[ $command == help ]]; then
        _steptune_offer '' "$(_steptune_words commands)"
        return 0
    fi
    [[ $word != --*=* ]] || option=${word%%=*} start=${word%%=*}=
    read -r kind choices <<<"$(_steptune_words value "$command" "$option")"
    local operand
    operand=$(_steptune_words operand "$command")
    if [[ $kind ]]; then
        _steptune_value "$start" "$kind" "$choices"
    elif [[ $word == -* || ! $operand ]]; then
        _steptune_offer '' "$(_steptune_words options "$command")"
    elif [[ $operand == MODEL ]]; then
        _steptune_offer '' "$(_steptune_words models)"
        if [[ $command == tune ]]; then
            _steptune_files .onnx .yaml .yml
        else
            _steptune_files .onnx
        fi
    else
        _steptune_files .h5 .h5.journal
    fi
    return 0
}

complete -F _steptune steptune
